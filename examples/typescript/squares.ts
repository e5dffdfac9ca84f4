// A producer and a worker in TypeScript, on types made from the server's own OpenAPI document.
// With a server running: npm install && npm start

import createClient from "openapi-fetch";
import type { components, paths } from "./workmesh.js";

type Schemas = components["schemas"];

const { WORKMESH_URL = "http://127.0.0.1:7171", WORKMESH_TOKEN } = process.env;
const api = createClient<paths>({
  baseUrl: WORKMESH_URL,
  headers: WORKMESH_TOKEN ? { Authorization: `Bearer ${WORKMESH_TOKEN}` } : {},
});

function unwrap<T>({ data, error }: { data?: T; error?: Schemas["Problem"] }): T {
  if (data === undefined) throw new Error(error?.detail);
  return data;
}

const params = { path: { queue: "squares" } };
const enqueued = unwrap(await api.POST("/v1/queues/{queue}/jobs", { params, body: [{ payload: 12 }] }));

// Each request completes the jobs of the one before and claims more. Jobs this short need no heartbeat.
let complete: Schemas["Complete"][] = [];
do {
  const { jobs } = unwrap(await api.POST("/v1/queues/{queue}/claim", { params, body: { max: 10, complete } }));
  complete = jobs.map((job) => ({ lease: job.lease, result: Number(job.payload) ** 2 }));
} while (complete.length > 0);

for (const { id } of [enqueued].flat()) {
  const job = unwrap(await api.GET("/v1/jobs/{id}", { params: { path: { id }, query: { wait: 30 } } }));
  console.log(`12² = ${job.result}`);
}
