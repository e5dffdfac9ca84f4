//! What the status of a Job or a pod means.

use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

pub fn condition<'a>(job: &'a Job, name: &str) -> Option<&'a JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.as_ref()?.iter();
    conditions.find(|condition| condition.type_ == name && condition.status == "True")
}

/// They are written like `1,3-5,7`.
pub fn first_failed_index(job: &Job) -> Option<u32> {
    job.status.as_ref()?.failed_indexes.as_ref()?.split([',', '-']).next()?.parse().ok()
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub fn cause_of_death(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut deaths = containers(pod).filter_map(|container| container.state.as_ref()?.terminated.as_ref());
    match status.reason {
        Some(_) => Some(describe(&status.reason, &status.message)),
        None => deaths.find(|death| death.exit_code != 0).map(|death| describe(&death.reason, &death.message)),
    }
}

pub fn cause_of_wait(pod: &Pod) -> Option<String> {
    let waits = containers(pod).filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    let conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let unscheduled = conditions.filter(|it| it.type_ == "PodScheduled" && it.status == "False");
    let mut causes = waits
        .map(|it| describe(&it.reason, &it.message))
        .chain(unscheduled.map(|it| describe(&it.reason, &it.message)));
    causes.next().or_else(|| {
        let name = lingering_container(pod)?;
        Some(format!("its step has ended, but its container {name} runs on; make that a sidecar in initContainers"))
    })
}

/// A pod ends only with the last of its containers, and a proxy that was put beside ours never does.
fn lingering_container(pod: &Pod) -> Option<&str> {
    let main = &pod.spec.as_ref()?.containers.first()?.name;
    let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
    let has_exited = |it: &ContainerStatus| it.state.as_ref().is_some_and(|state| state.terminated.is_some());
    statuses.iter().find(|it| it.name == *main && has_exited(it))?;
    statuses.iter().find(|it| !has_exited(it)).map(|it| it.name.as_str())
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

pub fn describe(reason: &Option<String>, message: &Option<String>) -> String {
    reason.iter().chain(message).map(|text| text.trim()).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_container_that_outlives_the_step_is_named() {
        let cause = |main: &str| {
            let statuses =
                json!([{"name": "a-proxy", "state": {"running": {}}}, {"name": "main", "state": {main: {}}}]);
            let pod = json!({"spec": {"containers": [{"name": "main"}]}, "status": {"containerStatuses": statuses}});
            cause_of_wait(&from_value(pod).unwrap())
        };
        assert_eq!(cause("running"), None);
        assert!(cause("terminated").unwrap().contains("a-proxy runs on"));
    }
}
