//! How much memory a process and its descendants hold.

use std::fs::read_to_string;
use std::time::Duration;

use nix::unistd::Pid;

/// Weighing a child costs as much as a quick request, so it is done no more often than this.
pub(super) const WEIGH_EVERY: Duration = Duration::from_millis(20);

/// Resolves once the process holds more than `limit` bytes.
pub(super) async fn outgrows(process: Pid, limit: u64) {
    loop {
        tokio::time::sleep(WEIGH_EVERY).await;
        if resident(process) > limit {
            return;
        }
    }
}

/// Resident bytes, from `/proc`. A process that has gone, or a system without `/proc`, counts as nothing.
pub(super) fn resident(root: Pid) -> u64 {
    let mut total = 0;
    let mut unvisited = vec![root.to_string()];
    while let Some(pid) = unvisited.pop() {
        total += resident_kib(&pid).unwrap_or(0) * 1024;
        let children = read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        unvisited.extend(children.split_whitespace().map(str::to_owned));
    }
    total
}

fn resident_kib(pid: &str) -> Option<u64> {
    let status = read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok()
}
