//! Child processes that cannot outlive the test.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Pid;
pub use rustix::process::Signal;

use crate::wait::PATIENCE;
use crate::{Scratch, eventually, eventually_within, tools};

const LOG_LINES_SHOWN: usize = 200;

/// A command with an empty home directory and no environment but PATH, so that it finds nobody's credentials.
#[must_use]
pub struct Cmd {
    command: Command,
    home: Scratch,
    limit: Duration,
    quiet: bool,
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let home = Scratch::create();
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", tools::search_path())
            .env("HOME", home.path())
            .stdin(Stdio::null());
        Self { command, home, limit: PATIENCE, quiet: false }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Adds `--name=PATH`.
    pub fn path_flag(self, name: &str, path: impl AsRef<Path>) -> Self {
        self.arg(format!("{name}={}", path.as_ref().display()))
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Passes on this process's environment and home, for compilers and package managers.
    pub fn inherit_env(mut self) -> Self {
        self.command.envs(std::env::vars_os().filter(|(name, _)| name != "PATH"));
        self
    }

    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        self.command.stdin(File::open(self.home.write(".stdin", input)).expect("open the input"));
        self
    }

    /// How long [`Cmd::run`] waits, for a command that needs more than a few minutes.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Keeps the log out of a failed test's output unless the process had stopped.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Starts it in the background, with both output streams in one log.
    pub fn spawn(mut self) -> Process {
        let log = self.create(".log");
        self.command.stdout(log.try_clone().expect("share the log")).stderr(log);
        self.start()
    }

    /// Runs it to its end, whatever the exit status.
    pub async fn run(mut self) -> Output {
        let (stdout, stderr, limit) = (self.create(".stdout"), self.create(".log"), self.limit);
        self.command.stdout(stdout).stderr(stderr);
        let process = self.start();
        let status = eventually_within(limit, &format!("`{}` to end", process.title), async || {
            process.status()
        })
        .await;
        Output { status, stdout: process.read(".stdout"), stderr: process.logs() }
    }

    /// Runs it, requires success and returns its standard output.
    pub async fn ok(self) -> String {
        let title = self.title();
        let output = self.run().await;
        assert!(
            output.status.success(),
            "`{title}`: {}\n{}\n{}",
            output.status,
            output.stdout,
            output.stderr
        );
        output.stdout
    }

    /// Runs it, requires failure and returns its standard output followed by its standard error.
    pub async fn fails(self) -> String {
        let title = self.title();
        let output = self.run().await;
        assert!(
            !output.status.success(),
            "`{title}` should have failed:\n{}\n{}",
            output.stdout,
            output.stderr
        );
        output.stdout + &output.stderr
    }

    fn create(&self, name: &str) -> File {
        File::create(self.home.path().join(name)).expect("create an output file")
    }

    fn title(&self) -> String {
        let program = Path::new(self.command.get_program()).file_name().into_iter();
        program
            .chain(self.command.get_args())
            .map(OsStr::to_string_lossy)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn start(self) -> Process {
        let title = self.title();
        let child =
            spawn_tied(self.command).unwrap_or_else(|error| panic!("start `{title}`: {error}"));
        Process { title, child: Mutex::new(child), home: self.home, quiet: self.quiet }
    }
}

/// Starts a child that the kernel kills when this process ends, however it ends.
fn spawn_tied(mut command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    // The death signal follows the thread that forked, so forks happen on a thread that never ends.
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            jobs.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn())))
        });
        sender
    });

    // SAFETY: between fork and exec the closure makes one system call; it neither allocates nor locks.
    #[allow(unsafe_code)]
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    let (reply, answer) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner never ends");
    answer.recv().expect("the spawner never ends")
}

/// A running child. Dropping it kills it.
pub struct Process {
    title: String,
    child: Mutex<Child>,
    home: Scratch,
    quiet: bool,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Everything it has printed so far.
    pub fn logs(&self) -> String {
        self.read(".log")
    }

    /// Waits for a line that contains `text`, and returns the first.
    pub async fn wait_log(&self, text: &str) -> String {
        eventually(&format!("{text:?} in the log of `{}`", self.title), async || {
            let status = self.status();
            let line = self.logs().lines().find(|line| line.contains(text)).map(str::to_owned);
            assert!(
                line.is_some() || status.is_none(),
                "`{}` ended without logging {text:?}",
                self.title
            );
            line
        })
        .await
    }

    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    pub fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("`{}` has ended: {status}", self.title);
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.assert_running();
        rustix::process::kill_process(Pid::from_child(&self.child.lock()), signal)
            .expect("signal a child");
    }

    pub async fn wait_exit(&self) -> ExitStatus {
        eventually(&format!("`{}` to end", self.title), async || self.status()).await
    }

    /// Sends SIGTERM and waits for the end.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_exit().await
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Resident memory.
    pub fn rss_bytes(&self) -> u64 {
        let status = self.proc_file("status");
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        kibibytes.and_then(|text| text.parse::<u64>().ok()).expect("VmRSS of a running process")
            * 1024
    }

    /// User and system time, with that of the children it has waited for.
    pub fn cpu_time(&self) -> Duration {
        const MILLIS_PER_TICK: u64 = 10;
        let stat = self.proc_file("stat");
        let (_, after_name) = stat.rsplit_once(')').expect("a name in /proc/PID/stat");
        let ticks = after_name
            .split_whitespace()
            .skip(11)
            .take(4)
            .map(|field| field.parse::<u64>().expect("ticks"));
        Duration::from_millis(ticks.sum::<u64>() * MILLIS_PER_TICK)
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("poll a child")
    }

    fn proc_file(&self, name: &str) -> String {
        self.assert_running();
        fs::read_to_string(format!("/proc/{}/{name}", self.pid())).expect("read /proc")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join(name)).unwrap_or_default())
            .into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() && !(self.quiet && self.is_running()) {
            let logs = self.logs();
            let lines: Vec<&str> = logs.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- log of `{}` ({} lines) ----\n{tail}", self.title, lines.len());
        }
        self.kill();
    }
}
