//! The charts of what a queue, or all of them, have done.

use maud::Markup;
use serde::Deserialize;

use super::chart::{Series, lines};
use super::format::{amount, duration, rate};
use super::widgets::{Tone, choices};
use crate::http::Result;
use crate::http::dashboard::View;
use crate::model::QueueName;
use crate::store::{Activity, Window};

/// A bucket that has only just begun would show a rate of nothing, or of far too much.
const SHORTEST_BUCKET: f64 = 10.0;

pub struct History {
    window: Window,
    buckets: Vec<Activity>,
}

impl History {
    /// Over the window that the link names.
    pub async fn read(view: &View, queue: Option<&QueueName>, by_default: Window) -> Result<Self> {
        #[derive(Deserialize)]
        struct Chosen {
            window: Option<Window>,
        }
        let window = view.query::<Chosen>(&["window"])?.window.unwrap_or(by_default);
        Ok(Self::new(window, view.mesh.store().activity(&[queue], window).await?.remove(0)))
    }

    pub fn new(window: Window, buckets: Vec<Activity>) -> Self {
        Self { window, buckets }
    }

    pub fn chooser(&self, view: &View) -> Markup {
        let windows = [("5m", Window::FiveMinutes), ("1h", Window::Hour), ("24h", Window::Day)];
        choices("Window", windows.map(|(name, window)| (name, view.link(&[("window", name)]), window == self.window)))
    }

    pub fn throughput(&self) -> Markup {
        let series = [
            Series { name: "completed", tone: Tone::Good, values: self.rates(|bucket| bucket.completed) },
            Series { name: "enqueued", tone: Tone::Accent, values: self.rates(|bucket| bucket.enqueued) },
            Series { name: "retried", tone: Tone::Warn, values: self.rates(|bucket| bucket.retried) },
            Series { name: "failed", tone: Tone::Bad, values: self.rates(|bucket| bucket.failed) },
        ];
        lines(&series, self.step(), rate)
    }

    pub fn wait(&self) -> Markup {
        let values = self.points(self.buckets.iter().map(Activity::mean_wait));
        lines(&[Series { name: "mean wait", tone: Tone::Later, values }], self.step(), duration)
    }

    pub fn run_time(&self) -> Markup {
        let values = self.points(self.buckets.iter().map(Activity::mean_run));
        lines(&[Series { name: "mean run time", tone: Tone::Busy, values }], self.step(), duration)
    }

    /// Worked out backwards from how many are ready now.
    pub fn depth(&self, ready: i64) -> Markup {
        let mut depth = ready as f64 - self.buckets.iter().map(|bucket| bucket.ready_change).sum::<f64>();
        let depths = self.buckets.iter().map(|bucket| {
            depth += bucket.ready_change;
            Some(depth.max(0.0))
        });
        lines(&[Series { name: "ready", tone: Tone::Accent, values: self.points(depths) }], self.step(), amount)
    }

    pub fn rates(&self, count: fn(&Activity) -> f64) -> Vec<Option<f64>> {
        self.points(self.buckets.iter().map(|bucket| Some(bucket.rate(count(bucket)))))
    }

    /// One value for each bucket, but for the newest while it is too young. Then the oldest stands in its place.
    fn points(&self, values: impl Iterator<Item = Option<f64>>) -> Vec<Option<f64>> {
        let mut values = Vec::from_iter(values);
        if self.buckets.last().is_some_and(|newest| newest.seconds < SHORTEST_BUCKET) {
            values.pop();
            values.insert(0, None);
        }
        values
    }

    fn step(&self) -> f64 {
        self.window.buckets().0.into()
    }
}
