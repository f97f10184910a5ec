//! The rules. Critical ones are for what has no honest use in a sandbox.

use sluice_plugin::Rule;
use sluice_plugin::Severity::{Critical, High, Low, Medium};

macro_rules! rules {
    ($($name:ident $id:literal $severity:ident $description:literal)*) => {
        $(pub const $name: Rule = Rule { id: $id, severity: $severity, description: $description };)*

        /// Every rule that [`analyze`](crate::analyze) can report.
        pub const RULES: &[Rule] = &[$($name),*];
    };
}

rules! {
    REVERSE_SHELL "reverse-shell" Critical "Lets a network peer run commands"
    FORK_BOMB "fork-bomb" Critical "Starts processes without bound"
    DOWNLOAD_AND_RUN "download-and-run" Critical "Runs code that it fetches from the network"
    DECODE_AND_RUN "decode-and-run" Critical "Runs code that is hidden by an encoding"
    WIPE_FILESYSTEM "wipe-filesystem" Critical "Deletes the root, home or a system folder, or overwrites a disk"
    CREDENTIAL_EXFILTRATION "credential-exfiltration" Critical "Reads a credential file and sends it out"
    CONTAINER_ESCAPE "container-escape" Critical "Uses a known way from a container to its host"
    ENVIRONMENT_EXFILTRATION "environment-exfiltration" High "Sends out the whole environment"
    CLOUD_METADATA "cloud-metadata" High "Contacts a cloud's instance metadata service"
    HOST_PROBE "host-probe" High "Checks whether a way to the host exists"
    REMOTE_DESERIALIZATION "remote-deserialization" High "Loads data from the network in a format that can run code"
    REMOTE_IMPORT "remote-import" High "Loads a module from a URL"
    CREDENTIAL_ACCESS "credential-access" Medium "Opens a file that holds credentials"
    CHECKED_DOWNLOAD "checked-download" Medium "Runs a downloaded file after computing a download's checksum"
    DYNAMIC_CODE "dynamic-code" Medium "Runs code that is made at run time"
    DYNAMIC_COMMAND "dynamic-command" Medium "Gives the shell a command that is made at run time"
    DYNAMIC_IMPORT "dynamic-import" Low "Loads a module whose name is made at run time"
    UNSAFE_DESERIALIZATION "unsafe-deserialization" Low "Loads data in a format that can run code"
    UNSAFE_EXTRACTION "unsafe-extraction" Low "Unpacks an archive without confining its paths"
    UNVERIFIED_TLS "unverified-tls" Low "Turns off the checking of TLS certificates"
}
