//! How much memory a process and its descendants hold.

use std::fs::{read_dir, read_to_string};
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
    family(root).iter().filter_map(|pid| resident_kib(pid)).sum::<u64>() * 1024
}

fn family(root: Pid) -> Vec<String> {
    let (mut family, mut unvisited) = (Vec::new(), vec![root.to_string()]);
    while let Some(pid) = unvisited.pop() {
        // A child is listed under the thread that started it.
        for thread in read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = read_to_string(thread.path().join("children")).unwrap_or_default();
            unvisited.extend(children.split_whitespace().map(str::to_owned));
        }
        family.push(pid);
    }
    family
}

fn resident_kib(pid: &str) -> Option<u64> {
    let status = read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse().ok()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_child_of_any_thread_is_counted() {
        let mut child = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let found = family(Pid::this());
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(found.contains(&child.id().to_string()));
    }
}
