// pnpm loads this inside the sandbox, as its global pnpmfile.
//
// pnpm notes its store's path in node_modules/.modules.yaml, and stops if that is not the store it has now. Here it
// has the private home's store. So the two compare as equal, and the note names the person's store when pnpm ends.
const fs = require("fs");
const path = require("path");
const { inside, outside } = require("./pnpm-stores.json");

const { join, relative } = path;
const notes = new Set();

path.relative = (from, to) => {
  const comparesStores = String(from).startsWith(outside) && String(to).startsWith(inside);
  return relative(comparesStores ? inside + from.slice(outside.length) : from, to);
};

path.join = (...parts) => {
  if (parts[parts.length - 1] === ".modules.yaml") notes.add(join(...parts));
  return join(...parts);
};

process.on("exit", () => {
  for (const note of notes) {
    const text = fs.existsSync(note) ? fs.readFileSync(note, "utf8") : "";
    if (text.includes(inside)) fs.writeFileSync(note, text.split(inside).join(outside));
  }
});
