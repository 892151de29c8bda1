// pnpm loads this inside the sandbox, as its global pnpmfile.
//
// pnpm notes its store's path in node_modules/.modules.yaml, and stops if that is not the store it has now. Here it
// has the private home's store. So the note is translated when pnpm reads it, and names the person's when pnpm ends.
const fs = require("fs");
const { inside, outside } = require("./pnpm-stores.json");

const notes = new Set();
const readFile = fs.promises.readFile;

fs.promises.readFile = async (path, ...options) => {
  if (!String(path).endsWith("/.modules.yaml")) return readFile(path, ...options);
  notes.add(path);
  const content = await readFile(path, ...options);
  const text = content.toString().split(outside).join(inside);
  return typeof content === "string" ? text : Buffer.from(text);
};

process.on("exit", () => {
  for (const path of notes) {
    const text = fs.existsSync(path) ? fs.readFileSync(path, "utf8") : "";
    if (text.includes(inside)) fs.writeFileSync(path, text.split(inside).join(outside));
  }
});
