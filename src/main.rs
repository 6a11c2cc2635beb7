//! The `usher` binary, and its allocator.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(target_os = "linux")]
const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";

fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    if let Err(error) = shorten_purge_delay() {
        // A failed `exec` has reset the handling of SIGPIPE, so a client could end this process.
        eprintln!(
            "error: cannot execute usher again: {error}; set {PURGE_DELAY}=100 to avoid that"
        );
        return std::process::ExitCode::from(2);
    }
    kube_usher::main()
}

/// mimalloc keeps freed memory for a second, in which a flood of costly requests piles up several
/// times what they use. Safe code can set that delay only by a variable that is read before `main`,
/// so a server without the variable replaces its own process.
#[cfg(target_os = "linux")]
fn shorten_purge_delay() -> std::io::Result<()> {
    use std::env;
    use std::os::unix::process::CommandExt;

    let arguments = Vec::from_iter(env::args_os());
    if let [name, subcommand, rest @ ..] = arguments.as_slice()
        && subcommand == "serve"
        && env::var_os(PURGE_DELAY).is_none()
        && let Ok(program) = env::current_exe()
        && program.exists()
        // Started through the dynamic loader, the process would name that.
        && !program.file_name().is_some_and(|file| file.as_encoded_bytes().starts_with(b"ld-"))
    {
        let mut again = std::process::Command::new(program);
        return Err(again.arg0(name).arg(subcommand).args(rest).env(PURGE_DELAY, "100").exec());
    }
    Ok(())
}
