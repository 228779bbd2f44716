//! A webhook's receiver on loopback.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::rig::eventually;

/// The part of every receiver's URL that migdeck must never show.
pub const SECRET: &str = "T0-hidden-key";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Answer {
    #[default]
    Accept,
    /// With this status, and with the URL's secret in the body.
    Refuse(u16),
    Never,
}

#[derive(Default)]
struct Inbox {
    answer: Answer,
    posts: Vec<(Answer, Value)>,
}

pub struct Receiver {
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
    server: JoinHandle<()>,
}

impl Receiver {
    pub fn start(answer: Answer) -> Self {
        let inbox = Arc::new(Mutex::new(Inbox {
            answer,
            posts: Vec::new(),
        }));
        let runtime = migdeck::runtime::handle().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/hooks/{SECRET}", listener.local_addr().unwrap());
        let router = Router::new()
            .fallback(post(receive))
            .with_state(inbox.clone());
        let server = runtime.spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, inbox, server }
    }

    pub fn answer(&self, answer: Answer) {
        self.inbox.lock().answer = answer;
    }

    /// Every post so far, whatever its answer was.
    pub fn posts(&self) -> Vec<Value> {
        let inbox = self.inbox.lock();
        inbox.posts.iter().map(|(_, body)| body.clone()).collect()
    }

    /// The events of this name that were accepted.
    pub fn accepted(&self, event: &str) -> Vec<Value> {
        let inbox = self.inbox.lock();
        let accepted = inbox
            .posts
            .iter()
            .filter(|(answer, body)| *answer == Answer::Accept && body["event"] == event);
        accepted.map(|(_, body)| body.clone()).collect()
    }

    /// The names of the events of all posts.
    pub fn names(&self) -> Vec<String> {
        let name = |body: Value| body["event"].as_str().unwrap().to_owned();
        self.posts().into_iter().map(name).collect()
    }

    /// Waits for the event of this name with this number, counted from 1.
    #[track_caller]
    pub fn wait_for(&self, event: &str, number: usize) -> Value {
        eventually(event, || self.accepted(event).get(number - 1).cloned())
    }

    #[track_caller]
    pub fn wait_for_posts(&self, count: usize) {
        eventually("a post", || (self.posts().len() >= count).then_some(()));
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn receive(
    State(inbox): State<Arc<Mutex<Inbox>>>,
    Json(body): Json<Value>,
) -> impl IntoResponse {
    let answer = {
        let mut inbox = inbox.lock();
        let answer = inbox.answer;
        inbox.posts.push((answer, body));
        answer
    };
    let status = match answer {
        Answer::Accept => StatusCode::OK,
        Answer::Refuse(status) => StatusCode::from_u16(status).unwrap(),
        Answer::Never => std::future::pending().await,
    };
    (status, [(LOCATION, "/elsewhere")], SECRET)
}
