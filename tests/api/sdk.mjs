// Reads a server with the JavaScript SDK, and prints what it got as JSON. Arguments: the URL, and "all" to page too.
import { createRequire } from "node:module";

const { rpc } = createRequire(`${process.env.HEADERLAST_NODE_MODULES}/`)("@stellar/stellar-sdk");
const server = new rpc.Server(process.argv[2], { allowHttp: true });
const text = (value) => value.toXDR("base64");
const found = { latest: (await server.getLatestLedger()).sequence, events: [], transactions: [] };
found.protocol = (await server.getVersionInfo()).protocolVersion;

if (process.argv[3] === "all") {
  const startLedger = (await server.getHealth()).oldestLedger;
  for (let from = { startLedger }, page; (page = await server.getEvents({ ...from, filters: [], limit: 997 })).events.length; ) {
    for (const one of page.events) {
      found.events.push([one.id, one.txHash, one.contractId.contractId(), one.topic.map(text), text(one.value)]);
    }
    from = { cursor: page.cursor };
  }
  for (let from = { startLedger }, page; (page = await server.getTransactions(from)).transactions.length; ) {
    for (const one of page.transactions) {
      found.transactions.push([one.txHash, one.ledger, one.applicationOrder, one.status, text(one.resultXdr)]);
    }
    from = { pagination: { cursor: page.cursor, limit: 200 } };
  }
  found.fees = await server.getFeeStats();
}
process.stdout.write(JSON.stringify(found));
