//! The PostgreSQL that `serve` runs for itself.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::kill;
use workmesh::store::cluster::Cluster;
use workmesh::store::data_dir::DataDir;

use crate::harness::*;

fn prepare(path: &Path) -> anyhow::Result<Cluster> {
    Cluster::prepare(&DataDir::lock(path)?)
}

#[tokio::test]
async fn it_is_durable_and_private_under_a_closed_parent_and_an_awkward_path() {
    let closed = scratch();
    fs::set_permissions(closed.path(), fs::Permissions::from_mode(0o700)).unwrap();
    for name in ["plain", &"a long, \"odd\" path é@?&".repeat(6)] {
        let cluster = prepare(&closed.path().join(name)).unwrap();
        let postmaster = cluster.start(&[]).await.unwrap();
        let sql = Sql::connect(&cluster.url()).await;
        assert_eq!(sql.value::<String>("SHOW fsync").await, "on");
        assert_eq!(sql.value::<String>("SHOW listen_addresses").await, "");
        assert_eq!(sql.value::<String>("SHOW jit").await, "off");
        assert_eq!(fs::metadata(cluster.data().join("..")).unwrap().permissions().mode() & 0o777, 0o700);

        let mut psql = tokio::process::Command::new(cluster.program("psql"));
        assert_eq!(run(psql.args(["-XAtc", "SELECT 7", &cluster.url()]), "").await.ok(), "7\n");
        postmaster.stop().await;
    }
}

#[tokio::test]
async fn what_an_earlier_server_left_behind_does_not_stop_the_next() {
    let directory = scratch();
    fs::create_dir_all(directory.path().join("postgres/unfinished/base")).unwrap();
    let cluster = prepare(directory.path()).unwrap();
    let mut left_running = cluster.start(&[]).await.unwrap();
    Sql::connect(&cluster.url()).await.run("CREATE TABLE kept AS SELECT 7 AS n").await;

    let mut killed = cluster.start(&[]).await.unwrap();
    left_running.exited().await;
    kill(killed.pid().unwrap(), Signal::SIGKILL).unwrap();
    assert!(killed.exited().await.to_string().contains("SIGKILL"));

    // After a reboot, the id in the file may be that of any process of the same user.
    let bystander = Postgres::start().await;
    let pid_file = cluster.data().join("postmaster.pid");
    let stale = fs::read_to_string(&pid_file).unwrap();
    fs::write(&pid_file, format!("{}\n{}", bystander.pid().unwrap(), stale.split_once('\n').unwrap().1)).unwrap();

    let postmaster = cluster.start(&[]).await.unwrap();
    assert_eq!(Sql::connect(&cluster.url()).await.value::<i32>("SELECT n FROM kept").await, 7);
    bystander.session().await.run("SELECT").await;
    postmaster.stop().await;
}

#[tokio::test]
async fn a_start_that_fails_gives_postgresqls_reason() {
    let directory = scratch();
    let error = prepare(directory.path()).unwrap().start(&["--work_mem=plenty".into()]).await.unwrap_err();
    assert!(error.to_string().contains("work_mem"), "{error}");
}

#[test]
fn data_of_another_major_version_is_refused_and_left_alone() {
    let directory = scratch();
    let data = directory.path().join("postgres/data");
    fs::create_dir_all(&data).unwrap();
    fs::write(data.join("PG_VERSION"), "99\n").unwrap();
    let error = format!("{:#}", prepare(directory.path()).unwrap_err());
    assert!(error.contains("written by PostgreSQL 99, which is not installed"), "{error}");
    assert_eq!(fs::read_dir(&data).unwrap().count(), 1);
}

#[tokio::test]
async fn new_connections_need_no_shared_memory_that_a_logout_would_remove() {
    let directory = scratch();
    let cluster = prepare(directory.path()).unwrap();
    let postmaster = cluster.start(&[]).await.unwrap();
    let sql = Sql::connect(&cluster.url()).await;
    // Statistics are what outgrows the first allocation.
    sql.run("do $$ begin for n in 1..1000 loop execute format('create table t%s ()', n); end loop; end $$").await;
    let pid: i32 = sql.value("select pg_backend_pid()").await;
    let segments = |pid| fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().matches("/dev/shm/").count();
    assert_eq!(segments(pid), segments(postmaster.pid().unwrap().as_raw()));
    postmaster.stop().await;
}
