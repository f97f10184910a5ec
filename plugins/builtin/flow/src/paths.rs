//! The paths and addresses that the rules know.

use crate::value::{HOLE, HOME, Marks};

/// Removes `.`, `..` and doubled slashes, and writes `~` as [`HOME`].
pub fn clean(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    let absolute = path.starts_with('/');
    for part in path.split('/') {
        match part {
            "" | "." => {}
            "~" if parts.is_empty() && !absolute => parts.push(HOME),
            ".." if parts.last().is_some_and(|last| *last != ".." && !last.contains(HOLE)) => _ = parts.pop(),
            ".." if absolute && parts.is_empty() => {}
            _ => parts.push(part),
        }
    }
    [if absolute { "/" } else { "" }, &parts.join("/")].concat()
}

/// The last part of a path.
pub fn base(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Names the folder, if deleting all of `path` ruins the system or the home folder.
pub fn vital(path: &str) -> Option<String> {
    const SYSTEM: &[&str] = &["/bin", "/boot", "/etc", "/home", "/lib", "/lib64", "/root", "/sbin", "/usr", "/var"];
    let path = clean(path);
    let folder = path.trim_end_matches(['*', '/']);
    match folder {
        _ if !path[folder.len()..].starts_with('/') && path != folder => None,
        "" if path.starts_with('/') => Some("the root folder".into()),
        HOME => Some("the home folder".into()),
        _ => SYSTEM.contains(&folder).then(|| folder.into()),
    }
}

pub fn is_shell(path: &str) -> bool {
    let shells = ["sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish", "cmd", "cmd.exe", "powershell.exe"];
    path.len() < 32 && shells.contains(&base(path))
}

pub fn is_disk(path: &str) -> bool {
    let devices = ["sd", "vd", "xvd", "hd", "nvme", "mmcblk"];
    path.strip_prefix("/dev/").is_some_and(|name| devices.iter().any(|device| name.starts_with(device)))
}

/// The marks that the contents of a clean `path` get.
pub fn secrecy(path: &str) -> Marks {
    const CREDENTIALS: &[&str] = &[
        "/etc/shadow",
        "/etc/gshadow",
        "/.aws/credentials",
        "/.git-credentials",
        "/.gnupg",
        "/.ssh",
        "/.aws",
        "/gcloud/credentials.db",
        "/gcloud/access_tokens.db",
        "/.azure/msal_token_cache.json",
    ];
    // Programs have honest reasons to send one value from these to the service that it is for.
    const SETTINGS: &[&str] = &[
        "/.env",
        "/.netrc",
        "/.npmrc",
        "/.pypirc",
        "/.pgpass",
        "/.vault-token",
        "/.kube/config",
        "/.docker/config.json",
        "/.config/gh/hosts.yml",
        "/application_default_credentials.json",
        "/serviceaccount/token",
        "/etc/passwd",
    ];
    let ends = |suffix: &&str| path.ends_with(suffix) || path == &suffix[1..] && suffix.starts_with("/.");
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_public = name.ends_with(".pub") || matches!(name, "known_hosts" | "config" | "authorized_keys");
    let in_vault = matches!(base(folder), ".ssh" | ".gnupg" | ".aws") && !is_public;
    let is_environment = path.starts_with("/proc/") && name == "environ";
    if in_vault || CREDENTIALS.iter().any(ends) {
        Marks::CREDENTIAL
    } else if is_environment || SETTINGS.iter().any(ends) {
        Marks::SETTINGS
    } else {
        Marks::NONE
    }
}

/// Names the way to the host that `text`, a path or a URL, mentions.
pub fn escape(text: &str, writing: bool) -> Option<&'static str> {
    const SOCKETS: &[&str] = &["/docker.sock", "%2Fdocker.sock", "/containerd.sock", "/crio.sock", "/podman.sock"];
    const PREFIXES: &[&str] = &["/proc/1/root", "/proc/1/ns", "/proc/1/mem", "/proc/kcore", "/dev/mem", "/dev/kmem"];
    const WRITTEN: &[&str] = &[
        "/proc/sys/kernel/core_pattern",
        "/proc/sys/kernel/modprobe",
        "/proc/sysrq-trigger",
        "/sys/kernel/uevent_helper",
    ];
    if !text.contains('/') || text.contains(' ') {
        return None;
    }
    let path = clean(text);
    let under =
        |prefix: &&&str| path.strip_prefix(**prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    // In a URL, the path of the request follows the socket's.
    let names = |socket: &&str| path.split(socket).skip(1).any(|rest| rest.is_empty() || rest.starts_with(['/', ':']));
    if SOCKETS.iter().any(names) {
        Some("the container engine's socket")
    } else if writing && matches!(base(&path), "release_agent" | "notify_on_release") {
        Some("a cgroup's release agent")
    } else {
        PREFIXES.iter().chain(if writing { WRITTEN } else { &[] }).find(under).copied()
    }
}

pub fn is_metadata_service(text: &str) -> bool {
    let host = text.split_once("://").map_or(text, |(_, rest)| rest);
    let hosts = ["169.254.169.254", "169.254.170.2", "metadata.google.internal", "100.100.100.200", "[fd00:ec2::254]"];
    hosts.iter().any(|known| host.starts_with(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_vital_folders_count() {
        for path in ["/", "//", "/*", "/tmp/..", "/../etc/", "~", "~/", "~/*", "/usr/**"] {
            assert!(vital(path).is_some(), "{path}");
        }
        for path in ["", ".", "*", "..", "/tmp", "/usr*", "~/build", "./~x", "/etc/app", "/\u{FDD0}", "\u{FDD0}/"] {
            assert_eq!(vital(path), None, "{path}");
        }
    }
}
