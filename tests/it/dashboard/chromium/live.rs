use crate::dashboard::browser::Browser;
use crate::harness::*;

#[tokio::test]
async fn updates_take_away_nothing_that_the_user_is_at() {
    let server = Server::start().await;
    server.fill("mail", 3).await;
    let browser = Browser::at(&server, "/jobs").await;
    browser.click("#job-2 input").await;
    browser.fill("[name=search]", "half-ty").await;
    server.fill("mail", 100).await;
    browser.sees(".menu", "All 103").await;
    browser.keys("ped").await;
    assert_eq!(browser.eval("document.activeElement.value").await, "half-typed");
    assert_eq!((browser.count("#job-2 :checked").await, browser.count("[data-held]").await), (1, 1));
    browser.click("#job-2 input").await;
    browser.sees("tbody", "#103").await;

    browser.open("/queues/mail").await;
    browser.press(".heading", "Settings").await;
    browser.fill("[name=concurrency]", "4").await;
    server.fill("mail", 1).await;
    browser.sees(".tiles", "Ready 104").await;
    assert_eq!(browser.eval("document.querySelector('dialog[open] [name=concurrency]').value").await, "4");

    browser.open("/jobs/1").await;
    browser.eval("getSelection().selectAllChildren(document.querySelector('#details dl'))").await;
    let selected = browser.eval("getSelection().toString()").await;
    server.act(1, "cancel").await.ok();
    browser.sees("h1", "cancelled").await;
    assert_eq!(browser.eval("getSelection().toString()").await, selected);

    browser.click("#live").await;
    browser.sees("#live", "Paused at").await;
    server.act(1, "retry").await.ok();
    browser.click("#live").await;
    browser.sees("h1", "ready").await;
}

#[tokio::test]
async fn a_page_says_when_the_database_or_the_server_is_away() {
    let database = Database::create().await;
    let proxy = Proxy::to(database.address()).await;
    let mut server = Server::builder().database_url(database.url_through(proxy.address())).start().await;
    server.fill("mail", 7).await;
    let browser = Browser::at(&server, "/").await;
    let is_live = "document.body.dataset.state == 'live' && document.querySelector('#away').hidden";

    proxy.cut();
    browser.sees("#away", "database").await;
    browser.sees("#away", "is not live").await;
    assert_eq!(browser.text("#live").await, "Not live");
    assert_eq!(server.get("/queues").await.status, 503);
    let actors = server.get("/actors").await;
    assert!(actors.status == 200 && actors.text.contains("database") && actors.text.contains("reaper"));
    proxy.resume();
    browser.until(is_live).await;

    server.kill().await;
    browser.sees("#away", "The server is not answering").await;
    server.restart().await;
    server.fill("mail", 1).await;
    browser.sees(".tiles", "Ready 8").await;
    browser.until(is_live).await;
}
