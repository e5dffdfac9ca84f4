//! The one process that kills our children if we are killed first.
//!
//! We hold the only writing end of its standard input, so the kernel tells it of our death, however we die.
//! `PR_SET_PDEATHSIG` would reach only direct children. It is a shell script rather than this binary so that it costs
//! a megabyte, works in any program that links the library, and is not hit by `killall -9 workmesh`.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::unistd::Pid;
use parking_lot::Mutex;

static GUARDIAN: Mutex<Guardian> = Mutex::new(Guardian { process: None, groups: Vec::new() });

/// A place on the guardian's list, given up when dropped.
pub(super) struct Ward {
    slot: usize,
}

impl Ward {
    /// Comes before the spawn, so that one small write is all that lies between a child's start and its protection.
    pub fn reserve() -> io::Result<Self> {
        let mut guardian = GUARDIAN.lock();
        if guardian.process.is_none() {
            guardian.start()?;
        }
        let slot = guardian.groups.iter().position(|slot| *slot == Slot::Free).unwrap_or_else(|| {
            guardian.groups.push(Slot::Free);
            guardian.groups.len() - 1
        });
        guardian.groups[slot] = Slot::Reserved;
        Ok(Self { slot })
    }

    pub fn protect(&self, group: Pid) -> io::Result<()> {
        GUARDIAN.lock().set(self.slot, Slot::Group(group))
    }
}

impl Drop for Ward {
    fn drop(&mut self) {
        // With no guardian there is no list to strike the group from.
        let _ = GUARDIAN.lock().set(self.slot, Slot::Free);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Free,
    Reserved,
    Group(Pid),
}

struct Guardian {
    process: Option<Child>,
    groups: Vec<Slot>,
}

impl Guardian {
    fn set(&mut self, slot: usize, content: Slot) -> io::Result<()> {
        self.groups[slot] = content;
        self.announce(slot).or_else(|_| self.start())
    }

    fn announce(&mut self, slot: usize) -> io::Result<()> {
        let line = match self.groups[slot] {
            Slot::Group(group) => format!("{slot} {group}\n"),
            Slot::Free | Slot::Reserved => format!("{slot}\n"),
        };
        let input = self.process.as_mut().and_then(|process| process.stdin.as_mut());
        input.ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }

    /// Starts the process, or replaces one that somebody killed.
    fn start(&mut self) -> io::Result<()> {
        if let Some(mut dead) = self.process.take() {
            dead.kill()?;
            dead.wait()?;
        }
        let process = Command::new("/bin/sh")
            .args(["-c", include_str!("guardian.sh")])
            .arg0("guardian")
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|cause| io::Error::other(format!("the guardian process, /bin/sh, did not start: {cause}")))?;
        self.process = Some(process);
        (0..self.groups.len()).try_for_each(|slot| self.announce(slot))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_replaced_guardian_kills_the_listed_groups_and_no_other() {
        let mut children = [(); 3].map(|()| Command::new("sleep").arg("600").process_group(0).spawn().unwrap());
        let mut guardian = Guardian { process: None, groups: vec![Slot::Free; 3] };
        for (slot, child) in children.iter().enumerate() {
            guardian.set(slot, Slot::Group(Pid::from_raw(child.id().cast_signed()))).unwrap();
        }
        guardian.start().unwrap();
        guardian.set(1, Slot::Free).unwrap();

        // Waiting closes its input, as our death would.
        guardian.process.unwrap().wait().unwrap();

        nix::sys::signal::kill(Pid::from_raw(children[1].id().cast_signed()), nix::sys::signal::SIGTERM).unwrap();
        let signals = children.each_mut().map(|child| child.wait().unwrap().signal().unwrap());
        assert_eq!(signals, [libc::SIGKILL, libc::SIGTERM, libc::SIGKILL]);
    }
}
