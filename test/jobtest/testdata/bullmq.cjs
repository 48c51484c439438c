// Runs jobs of several kinds at a redis:// URL, under a prefix, and prints their names or the first error.
const { FlowProducer, Queue, Worker } = require("bullmq");

const { hostname, port } = new URL(process.argv[2]);
const options = { connection: { host: hostname, port: Number(port) }, prefix: process.argv[3] };
const ran = [];

function end(text) {
  console.log(text);
  process.exit();
}

async function main() {
  const queue = new Queue("mail", options);
  await queue.add("plain", {});
  await queue.add("delayed", {}, { delay: 200 });
  await queue.add("urgent", {}, { priority: 1 });
  await queue.add("retried", {}, { attempts: 2, backoff: 100 });
  await new FlowProducer(options).add({
    name: "parent",
    queueName: "mail",
    children: [{ name: "child", queueName: "bulk" }],
  });
  const run = async (job) => {
    if (job.name === "retried" && job.attemptsMade === 0) throw new Error("once");
  };
  for (const name of ["mail", "bulk"]) {
    new Worker(name, run, options).on("error", end).on("completed", (job) => {
      if (ran.push(job.name) === 6) end(ran.sort().join(" "));
    });
  }
}

setTimeout(() => end(`only these ran: ${ran}`), 60_000);
main().catch(end);
