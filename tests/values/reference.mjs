// Answers for the reference package of XDR-JSON. Each line of input is a type's name and a value in base64,
// and each line of output its JSON, or "!" and the reason for refusing it. With "types", lists the types.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const folder = `${process.env.HEADERLAST_NODE_MODULES}/@stellar/stellar-xdr-json`;
const xdr = await import(pathToFileURL(`${folder}/stellar_xdr_json.js`));
xdr.initSync(readFileSync(`${folder}/stellar_xdr_json_bg.wasm`));

function decode(line) {
  try {
    return xdr.decode(...line.split(" "));
  } catch (error) {
    return `!${error}`;
  }
}

const lines = process.argv[2] === "types" ? xdr.types() : readFileSync(0, "ascii").split("\n").map(decode);
process.stdout.write(lines.join("\n"));
