//! Child processes that do not outlive their test.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, Uid, User};

/// A loopback port that nothing listens on. It lies below the range that outgoing connections
/// draw from, so it stays free while a server restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 12_000 + (std::process::id() % 200 * 100 + NEXT.fetch_add(1, Relaxed)) % 20_000;
        if TcpListener::bind(("127.0.0.1", port as u16)).is_ok() {
            return port as u16;
        }
    }
}

/// A program that `scripts/test` installs from conda-forge.
pub(crate) fn tool(package: &str, program: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools").join(package);
    let folder = folder.canonicalize().expect("scripts/test installs the package");
    folder.join("bin").join(program)
}

/// Debian keeps servers off the `PATH` of ordinary users.
pub(crate) fn daemon(program: &str) -> PathBuf {
    Some(Path::new("/usr/sbin").join(program))
        .filter(|path| path.exists())
        .unwrap_or(program.into())
}

/// Who runs the servers that refuse to run as root.
fn owner() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").ok().flatten()).flatten()
}

/// A command that runs in `folder`, and not as root.
pub(crate) fn unprivileged(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(program);
    if let Some(user) = owner() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.current_dir(folder);
    command
}

/// Gives a file or a folder to the user of [`unprivileged`], and to nobody else.
pub(crate) fn hand_over(path: &Path) {
    let mode = if path.is_dir() { 0o700 } else { 0o600 };
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("permissions can be set");
    if let Some(user) = owner() {
        chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).expect("root can chown");
    }
}

/// A child process, killed when dropped.
pub struct Process(Child);

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().to_owned();
        Self(command.spawn().unwrap_or_else(|error| {
            panic!("cannot start {program:?} ({error}); scripts/test installs what is missing")
        }))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// One field of what Linux says of it, such as `VmHWM`.
    pub fn status(&self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).expect("it runs");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.expect("Linux gives the field").trim().into()
    }

    /// Its resident memory, in bytes.
    pub fn memory(&self) -> u64 {
        self.bytes("VmRSS")
    }

    /// The most that its [`memory`](Self::memory) has been.
    pub fn peak_memory(&self) -> u64 {
        self.bytes("VmHWM")
    }

    fn bytes(&self, field: &str) -> u64 {
        1024 * self.status(field).trim_end_matches(" kB").parse::<u64>().expect("it is a size")
    }

    /// How many files and sockets it has open.
    pub fn handles(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.id())).expect("it runs").count() as u64
    }

    /// The time that it has spent on a processor, in the kernel too.
    pub fn processor_time(&self) -> Duration {
        let clock = nix::time::clock_getcpuclockid(Pid::from_raw(self.id() as i32));
        clock.and_then(|clock| clock.now()).expect("it runs").into()
    }

    /// Stops it from running, with its sockets open. It returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        let until = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        let _ = waitid(Id::Pid(Pid::from_raw(self.id() as i32)), until);
    }

    /// Lets it run again.
    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) {
        self.signal(Signal::SIGHUP);
    }

    /// Asks it to end, and waits.
    pub fn terminate(&mut self) -> ExitStatus {
        self.stop_with(Signal::SIGTERM)
    }

    /// Ends it at once, as a crash would.
    pub fn kill(&mut self) {
        self.stop_with(Signal::SIGKILL);
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    pub(crate) fn stop_with(&mut self, signal: Signal) -> ExitStatus {
        if !self.has_ended() {
            self.signal(signal);
        }
        self.0.wait().expect("the child can be waited for")
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).expect("the child can be signalled");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
