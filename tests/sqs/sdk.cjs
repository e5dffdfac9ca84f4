// The AWS SDK for JavaScript checks every MD5 of a body itself, and picks exceptions in its own way.
const assert = require("node:assert/strict");
const { SQS, QueueDoesNotExist, ReceiptHandleIsInvalid, TooManyEntriesInBatchRequest } = require("@aws-sdk/client-sqs");

const endpoint = process.env.WORKMESH_URL;
const sqs = new SQS({ endpoint });

async function main() {
  const Attributes = { FifoQueue: "true", ContentBasedDeduplication: "true", VisibilityTimeout: "900" };
  const { QueueUrl } = await sqs.createQueue({ QueueName: "js.fifo", Attributes });
  const MessageAttributes = { bytes: { DataType: "Binary", BinaryValue: new Uint8Array([0, 255]) } };
  const entry = (MessageBody, place) => ({ Id: `${place}`, MessageBody, MessageGroupId: "g", MessageAttributes });

  const report = await sqs.sendMessageBatch({ QueueUrl, Entries: ["é😀", "\u0001", '{"a": 1}'].map(entry) });
  assert.deepEqual(report.Failed.map(({ Id, Code }) => [Id, Code]), [["1", "InvalidMessageContents"]]);
  assert.match(report.$metadata.requestId, /^[0-9a-f-]{36}$/);

  const { Messages } = await sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages: 10, MessageAttributeNames: ["All"] });
  assert.deepEqual(Messages.map(({ Body }) => Body), ["é😀", '{"a": 1}']);
  assert.deepEqual([...Messages[0].MessageAttributes.bytes.BinaryValue], [0, 255]);
  const Entries = Messages.map(({ MessageId, ReceiptHandle }) => ({ Id: MessageId, ReceiptHandle }));
  assert.equal((await sqs.deleteMessageBatch({ QueueUrl, Entries })).Successful.length, 2);

  await assert.rejects(sqs.deleteMessage({ QueueUrl, ReceiptHandle: "nonsense" }), ReceiptHandleIsInvalid);
  await assert.rejects(sqs.sendMessageBatch({ QueueUrl, Entries: [..."abcdefghijk"].map(entry) }), TooManyEntriesInBatchRequest);
  await assert.rejects(sqs.getQueueUrl({ QueueName: "absent" }), QueueDoesNotExist);
  await assert.rejects(sqs.getQueueUrl({ QueueName: "absent" }), { Code: "AWS.SimpleQueueService.NonExistentQueue" });

  const credentials = { accessKeyId: process.env.AWS_ACCESS_KEY_ID, secretAccessKey: "wrong" };
  await assert.rejects(new SQS({ endpoint, credentials }).listQueues({}), { Code: "SignatureDoesNotMatch" });
}

main();
