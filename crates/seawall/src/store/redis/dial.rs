//! Opens a connection, and checks that the server is what the URL says it is.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo,
    RedisError, RedisResult,
};

use super::fault::{Fault, field};
use super::url::{Address, Url};

/// What a server is expected to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Single,
    Sentinel,
    /// The primary that the sentinels name.
    Elected,
    ClusterMember,
    /// Read only for hot keys' copies.
    Replica,
}

pub(super) async fn dial(
    url: &Url,
    address: &Address,
    role: Role,
) -> Result<MultiplexedConnection, Fault> {
    let client = client(url, address, role).map_err(|error| {
        Fault::misfit(format!("`ca`, `cert` and `key` in the store's URL must be PEM: {error}"))
    })?;
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let greet = async {
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let info: String = redis::cmd("INFO").query_async(&mut connection).await?;
        if role == Role::Replica && field(&info, "cluster_enabled") == Some("1") {
            redis::cmd("READONLY").exec_async(&mut connection).await?;
        }
        Ok((connection, info))
    };
    let (connection, info) = greet.await.map_err(|error| explain(&error, address, role))?;
    vet(&info, address, role).map(|()| connection)
}

fn client(url: &Url, address: &Address, role: Role) -> RedisResult<Client> {
    let (login, database) = match role {
        Role::Sentinel => (&url.sentinel_login, 0),
        _ => (&url.login, url.database),
    };
    let mut settings =
        RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
    if let Some(user) = &login.user {
        settings = settings.set_username(user);
    }
    if let Some(password) = &login.password {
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
    Client::build_with_tls(info, certificates.clone())
}

/// A server's answer to `AUTH` can quote its arguments, so that is never passed on.
fn explain(error: &RedisError, address: &Address, role: Role) -> Fault {
    let text = error.to_string();
    let place = match role {
        Role::Sentinel => "as ?sentinel_user= and sentinel_password= in the store's URL",
        _ => "as user:password@ or :password@ in the store's URL",
    };
    let refused = error.kind() == redis::ErrorKind::AuthenticationFailed;
    if text.contains("max number of clients") {
        Fault::unavailable(format!("Redis at {address} has too many clients"))
    } else if refused || error.code() == Some("NOAUTH") {
        Fault::misfit(format!("Redis at {address} refused the credentials: give its own {place}"))
    } else if error.code() == Some("NOPERM") {
        Fault::misfit(format!("Redis at {address} does not let this user run INFO: grant it +info"))
    } else if text.contains("switch database") {
        Fault::misfit(format!(
            "Redis at {address} refused the database in the store's URL: leave the number out, or \
             grant the user +select"
        ))
    } else if text.contains("invalid peer certificate") {
        Fault::misfit(format!(
            "Redis at {address} is not trusted ({text}): use a host that its certificate names, \
             and give its authority as ?ca=FILE in the store's URL"
        ))
    } else if text.contains("CertificateRequired") {
        Fault::misfit(format!(
            "Redis at {address} wants a client certificate: add cert=FILE and key=FILE to the \
             store's URL"
        ))
    } else {
        Fault::unavailable(format!("Redis at {address} cannot be reached: {text}"))
    }
}

fn vet(info: &str, address: &Address, role: Role) -> Result<(), Fault> {
    let misfit = |what: &str| Err(Fault::misfit(format!("Redis at {address} {what}")));
    let version = field(info, "redis_version").unwrap_or_default();
    if version.split('.').next().and_then(|major| major.parse().ok()).is_some_and(|n: u32| n < 7) {
        return misfit(&format!("is version {version}: upgrade to Redis 7 or later, or Valkey"));
    }
    let mode = field(info, "redis_mode").or(field(info, "server_mode")).unwrap_or("standalone");
    let replica = field(info, "role") == Some("slave");
    match (mode, role) {
        ("sentinel", Role::Sentinel) => Ok(()),
        ("sentinel", _) => misfit("is a sentinel: use redis+sentinel://host:port/NAME"),
        ("cluster", Role::Single | Role::Sentinel | Role::Elected) => {
            misfit("is part of a Cluster: use redis+cluster://")
        }
        ("standalone", Role::ClusterMember) => misfit("is not part of a Cluster: use redis://"),
        (_, Role::Sentinel) => misfit("is not a sentinel: list the sentinels, or use redis://"),
        (_, Role::Single) if replica => {
            misfit("is a replica: name its primary, or use redis+sentinel://")
        }
        (_, Role::Elected) if replica => Err(demoted(address)),
        _ if field(info, "loading") == Some("1") => {
            Err(Fault::unavailable(format!("Redis at {address} is loading its data")))
        }
        _ => Ok(()),
    }
}

pub(super) fn demoted(address: &Address) -> Fault {
    Fault::unavailable(format!("Redis at {address} is no longer the primary"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_older_than_7_is_refused() {
        let address = Address { host: "old".into(), port: 1 };
        let vet = |version| vet(&format!("redis_version:{version}\r\n"), &address, Role::Single);
        assert!(vet("6.2.14").unwrap_err().message.contains("upgrade to Redis 7"));
        assert!(vet("7.0.0").is_ok() && vet("10.1.0").is_ok());
    }
}
