//! Compiles in a child process, so that no component can exhaust the host or leave it larger.

mod shares;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use wasm_ccm_base::text::printable;
use wasm_ccm_config::units::size_text;
use wasm_ccm_contract::{Code, LoadError};

use self::shares::{MemoryLimits, Shares};
use crate::{disk, wasmtime_config};

/// The child's first argument. The others are its limits: bytes of memory, and seconds of CPU.
const SUBCOMMAND: &str = "__compile";
/// The child's exit status when the fault lies in the code.
const INVALID: u8 = 65;

const MEMORY_LIMIT: usize = 2 << 30;
/// What usual code needs at most: this much, and so many times its size.
const USUAL_MEMORY: (usize, usize) = (96 << 20, 24);
/// The part of the container's memory that is left for the host to grow into meanwhile.
const HOST_HEADROOM: usize = 32 << 20;
/// CPU time for any component, and again for each whole MiB of it.
const CPU_STEP: Duration = Duration::from_secs(if cfg!(debug_assertions) { 30 } else { 10 });
/// How much longer than its CPU time another host's compiler is waited for.
const WAITING_FACTOR: u32 = 6;
/// Only for a child that is stuck. One that waits for a CPU would gain nothing by starting again.
const TIME_LIMIT: Duration = Duration::from_secs(3600);
const NICENESS: i32 = 5;
/// Each thread needs memory of its own.
const THREAD_LIMIT: usize = 2;

/// The program that compiles, and its limits.
pub struct Compiler {
    program: PathBuf,
    memory: usize,
    shares: Shares,
}

impl Compiler {
    /// `program` is a `wasm-ccm` binary of this version.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), memory: MEMORY_LIMIT, shares: Shares::default() }
    }

    /// Replaces the most memory that it may use. The container's limit still applies.
    pub fn with_memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    pub(crate) fn this_program() -> anyhow::Result<Self> {
        // This path still leads to the running version after an upgrade has replaced the file.
        if cfg!(target_os = "linux") {
            return Ok(Self::new("/proc/self/exe"));
        }
        std::env::current_exe().map(Self::new).context("cannot find this program's own file")
    }

    /// How long to wait for another host that compiles `code`.
    pub fn patience(&self, code: &Code) -> Duration {
        cpu_limit(code) * WAITING_FACTOR
    }

    /// Returns the native code in a file without a name.
    pub async fn run(&self, code: &Code) -> Result<File, LoadError> {
        let started = Instant::now();
        let mut needed = USUAL_MEMORY.0 + USUAL_MEMORY.1 * code.size();
        loop {
            let share = self.shares.take(needed, || self.room()).await;
            let (native, output) = tokio::time::timeout(TIME_LIMIT, self.spawn(code, share.memory))
                .await
                .map_err(|_| format!("compiling took longer than {TIME_LIMIT:?}"))
                .and_then(|ran| ran.map_err(|error| format!("cannot run the compiler: {error}")))
                .map_err(LoadError::Unavailable)?;
            if output.status.success() {
                let time = started.elapsed();
                tracing::info!(digest = code.digest(), "compiled a plugin in {time:.1?}");
                return Ok(native);
            }
            let error = explain(&output, share.memory, cpu_limit(code));
            let may_need_more =
                ran_out_of_memory(&output) || matches!(error, LoadError::Unavailable(_));
            if share.is_largest || !may_need_more {
                return Err(error);
            }
            needed = usize::MAX;
        }
    }

    fn room(&self) -> MemoryLimits {
        let for_all = self.memory.saturating_mul(2).min(spare_memory().unwrap_or(usize::MAX));
        MemoryLimits { for_all, for_one: self.memory.min(for_all) }
    }

    async fn spawn(&self, code: &Code, memory: usize) -> io::Result<(File, Output)> {
        let native = disk::anonymous_file()?;
        let threads = std::thread::available_parallelism().map_or(1, |n| n.get().min(THREAD_LIMIT));
        let mut child = tokio::process::Command::new(&self.program)
            .args([SUBCOMMAND, &memory.to_string(), &cpu_limit(code).as_secs().to_string()])
            .env_clear()
            .env("RAYON_NUM_THREADS", threads.to_string())
            .stdin(Stdio::piped())
            .stdout(native.try_clone()?)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let input = child.stdin.take();
        let feed = async {
            if let Some(mut input) = input {
                // If the child stops reading, its exit status says why.
                let _ = input.write_all(code.packed()).await;
            }
        };
        let ((), output) = tokio::join!(feed, child.wait_with_output());
        Ok((native, output?))
    }
}

fn cpu_limit(code: &Code) -> Duration {
    CPU_STEP * (1 + (code.size() >> 20) as u32)
}

/// What the container's memory limit leaves for children. Going over it would kill the host too.
fn spare_memory() -> Option<usize> {
    let limit: usize = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .iter()
        .find_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok())?;
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    let kibibytes: usize = resident.trim_end_matches("kB").trim().parse().ok()?;
    // The output file counts against the container, but not against the child's own limit.
    Some(limit.saturating_sub((kibibytes << 10) + HOST_HEADROOM) / 8 * 7)
}

fn ran_out_of_memory(output: &Output) -> bool {
    let said = String::from_utf8_lossy(&output.stderr);
    let signs = ["memory allocation of", "out of memory", "ThreadPoolBuildError"];
    signs.iter().any(|sign| said.contains(sign))
}

fn explain(output: &Output, memory: usize, cpu: Duration) -> LoadError {
    let said = String::from_utf8_lossy(&output.stderr);
    if ran_out_of_memory(output) {
        let fix = if memory < MEMORY_LIMIT {
            "raise the container's memory limit (a Python plugin needs about 640Mi)"
        } else {
            "make the component smaller"
        };
        LoadError::Invalid(format!("compiling needs more memory than {}: {fix}", size_text(memory)))
    } else if output.status.signal() == Some(Signal::XCPU.as_raw()) {
        LoadError::Invalid(format!(
            "compiling needs more CPU time than {cpu:?}, the limit for code of this size"
        ))
    } else if output.status.code() == Some(INVALID.into()) {
        LoadError::Invalid(printable(&format!("the code is not a valid component: {said}")))
    } else {
        LoadError::Unavailable(printable(&format!("the compiler ended ({}) {said}", output.status)))
    }
}

/// In the child, compiles standard input to standard output. `main` calls it before all else.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == SUBCOMMAND)?;
    let limits: Vec<u64> = arguments.filter_map(|limit| limit.to_str()?.parse().ok()).collect();
    let Err(error) = restrain(&limits).and_then(|()| compile()) else {
        return Some(ExitCode::SUCCESS);
    };
    eprintln!("{error:#}");
    Some(if error.is::<LoadError>() { INVALID.into() } else { ExitCode::FAILURE })
}

fn restrain(limits: &[u64]) -> anyhow::Result<()> {
    let &[memory, cpu_seconds] = limits else { bail!("{SUBCOMMAND} is for the host's own use") };
    for (resource, limit) in
        [(Resource::Data, memory), (Resource::Cpu, cpu_seconds), (Resource::Core, 0)]
    {
        let maximum = getrlimit(resource).maximum;
        let current = Some(maximum.map_or(limit, |maximum| maximum.min(limit)));
        setrlimit(resource, Rlimit { current, maximum }).context("cannot limit the compiler")?;
    }
    // Courtesies, which some container runtimes refuse.
    let _ = rustix::process::nice(NICENESS);
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    Ok(())
}

fn compile() -> anyhow::Result<()> {
    let mut packed = Vec::new();
    io::stdin().read_to_end(&mut packed)?;
    let component = wasm_ccm_contract::unpack(&packed)?;
    drop(packed);
    let native = wasmtime_config::new_engine()?
        .precompile_component(&component)
        .map_err(|error| LoadError::Invalid(format!("{error:#}")))?;
    let mut output = io::stdout().lock();
    output.write_all(&native)?;
    Ok(output.flush()?)
}
