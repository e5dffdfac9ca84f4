// Send, receive and delete with the AWS SDK for JavaScript.
//
//   npm install @aws-sdk/client-sqs
//   node examples/sqs.cjs
const { SQS } = require("@aws-sdk/client-sqs");

const sqs = new SQS({
  endpoint: process.env.WORKMESH_URL ?? "http://127.0.0.1:7171",
  region: "us-east-1",
  // A server without a token takes any key.
  credentials: {
    accessKeyId: process.env.AWS_ACCESS_KEY_ID ?? "any",
    secretAccessKey: process.env.AWS_SECRET_ACCESS_KEY ?? "any",
  },
});

async function main() {
  const { QueueUrl } = await sqs.createQueue({ QueueName: "greetings" });
  await sqs.sendMessage({ QueueUrl, MessageBody: JSON.stringify({ name: "world" }) });

  const { Messages = [] } = await sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 20 });
  for (const { Body, ReceiptHandle } of Messages) {
    console.log(`Hello, ${JSON.parse(Body).name}`);
    await sqs.deleteMessage({ QueueUrl, ReceiptHandle });
  }
}

main();
