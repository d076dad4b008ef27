//! Opens a connection, and checks that the server is what the URL says it is.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    RedisError, RedisResult,
};

use super::fault::{Fault, field};
use super::link::is_replica;
use super::url::{Address, Url};

/// What a server is expected to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerRole {
    Single,
    Sentinel,
    /// The primary that the sentinels name.
    Elected,
    ClusterMember,
    /// Read only for hot keys' copies.
    Replica,
}

pub(crate) async fn dial(
    url: &Url,
    address: &Address,
    role: ServerRole,
) -> Result<MultiplexedConnection, Fault> {
    let password = url.password.as_ref().filter(|_| role != ServerRole::Sentinel).map(|ask| ask());
    let client = client(url, address, role, password).map_err(|error| {
        Fault::misconfigured(format!(
            "`ca`, `cert` and `key` in the store's URL must be PEM: {error}"
        ))
    })?;
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let connect = async {
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let info: String = redis::cmd("INFO").query_async(&mut connection).await?;
        if role == ServerRole::Replica && field(&info, "cluster_enabled") == Some("1") {
            redis::cmd("READONLY").exec_async(&mut connection).await?;
        }
        Ok((connection, info))
    };
    let (connection, info) = connect.await.map_err(|error| explain(&error, address, role))?;
    check_server(&info, address, role).map(|()| connection)
}

fn client(
    url: &Url,
    address: &Address,
    role: ServerRole,
    password: Option<String>,
) -> RedisResult<Client> {
    let (login, database) = match role {
        ServerRole::Sentinel => (&url.sentinel_login, 0),
        _ => (&url.login, url.database),
    };
    let mut settings =
        RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
    if let Some(user) = &login.user {
        settings = settings.set_username(user);
    }
    if let Some(password) = password.as_ref().or(login.password.as_ref()) {
        settings = settings.set_password(password);
    }
    let Address { host, port } = address.clone();
    let target = match url.tls {
        Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        None => ConnectionAddr::Tcp(host, port),
    };
    let info = target.into_connection_info()?.set_redis_settings(settings);
    let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let Some(certificates) = &url.tls else { return Client::open(info) };
    // The `redis` crate panics if two providers are compiled in and the program has chosen neither.
    #[allow(deprecated, reason = "ring builds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::build_with_tls(info, certificates.clone())?;
    let info = client.get_connection_info().clone();
    let mut target = info.addr().clone();
    target.set_danger_accept_invalid_hostnames(!url.check_hostname);
    Client::open(info.set_addr(target))
}

/// A server's answer to `AUTH` can quote its arguments, so that is never passed on.
fn explain(error: &RedisError, address: &Address, role: ServerRole) -> Fault {
    let text = error.to_string();
    let place = match role {
        ServerRole::Sentinel => "as ?sentinel_user= and sentinel_password= in the store's URL",
        _ => "as the store's password, or as user:password@ in its URL",
    };
    let refused = error.kind() == redis::ErrorKind::AuthenticationFailed;
    if text.contains("max number of clients") {
        Fault::unavailable(format!("Redis at {address} has too many clients"))
    } else if refused || error.code() == Some("NOAUTH") {
        Fault::misconfigured(format!(
            "Redis at {address} refused the credentials: give its own {place}"
        ))
    } else if error.code() == Some("NOPERM") {
        Fault::misconfigured(format!(
            "Redis at {address} does not let this user run INFO: grant it +info"
        ))
    } else if text.contains("switch database") {
        Fault::misconfigured(format!(
            "Redis at {address} refused the database in the store's URL: leave the number out, or \
             grant the user +select"
        ))
    } else if text.contains("not valid for name") {
        Fault::misconfigured(format!(
            "Redis at {address} is not trusted ({text}): use a host that its certificate names, \
             which in a Cluster takes cluster-announce-hostname on each member, or add \
             check_hostname=false to the store's URL"
        ))
    } else if text.contains("invalid peer certificate") {
        Fault::misconfigured(format!(
            "Redis at {address} is not trusted ({text}): use a host that its certificate names, \
             and give its authority as ?ca=FILE in the store's URL"
        ))
    } else if text.contains("CertificateRequired") {
        Fault::misconfigured(format!(
            "Redis at {address} wants a client certificate: add cert=FILE and key=FILE to the \
             store's URL"
        ))
    } else {
        Fault::unavailable(format!("Redis at {address} cannot be reached: {text}"))
    }
}

fn check_server(info: &str, address: &Address, role: ServerRole) -> Result<(), Fault> {
    let misconfigured =
        |what: &str| Err(Fault::misconfigured(format!("Redis at {address} {what}")));
    let version = field(info, "redis_version").unwrap_or_default();
    if version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|n: u32| n < 7) {
        return misconfigured(&format!(
            "is version {version}: upgrade to Redis 7 or later, or Valkey"
        ));
    }
    let mode = field(info, "redis_mode").or(field(info, "server_mode")).unwrap_or("standalone");
    let replica = is_replica(info);
    match (mode, role) {
        ("sentinel", ServerRole::Sentinel) => Ok(()),
        ("sentinel", _) => misconfigured("is a sentinel: use redis+sentinel://host:port/NAME"),
        ("cluster", ServerRole::Single | ServerRole::Sentinel | ServerRole::Elected) => {
            misconfigured("is part of a Cluster: use redis+cluster://")
        }
        ("standalone", ServerRole::ClusterMember) => {
            misconfigured("is not part of a Cluster: use redis://")
        }
        (_, ServerRole::Sentinel) => {
            misconfigured("is not a sentinel: list the sentinels, or use redis://")
        }
        (_, ServerRole::Single) if replica => {
            misconfigured("is a replica: name its primary, or use redis+sentinel://")
        }
        (_, ServerRole::Elected) if replica => Err(demoted(address)),
        _ if field(info, "loading") == Some("1") => {
            Err(Fault::unavailable(format!("Redis at {address} is loading its data")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn demoted(address: &Address) -> Fault {
    Fault::unavailable(format!("Redis at {address} is no longer the primary"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_older_than_7_is_refused() {
        let address = Address { host: "old".into(), port: 1 };
        let check_server = |version| {
            check_server(&format!("redis_version:{version}\r\n"), &address, ServerRole::Single)
        };
        assert!(check_server("6.2.14").unwrap_err().message.contains("upgrade to Redis 7"));
        assert!(check_server("7.0.0").is_ok() && check_server("10.1.0").is_ok());
    }
}
