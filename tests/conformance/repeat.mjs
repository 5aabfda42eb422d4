// Runs the suite, whose path is the argument, once for each line of stdin. Only its libraries stay loaded between runs.
// A line is a JSON list of arguments, and the answer is a line of [status, stdout, stderr].
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [node, , script] = process.argv;
const answer = process.stdout.write.bind(process.stdout);
const exit = process.exit;
const exited = new Error("The suite has exited.");
process.on("unhandledRejection", (error) => {
  if (error !== exited) throw error;
});

let runs = 0;
for await (const line of createInterface({ input: process.stdin })) {
  const output = { stdout: "", stderr: "" };
  for (const name in output) process[name].write = (text) => Boolean((output[name] += text));
  process.argv = [node, script, ...JSON.parse(line)];
  const outcome = await new Promise((resolve, reject) => {
    // The suite catches this error and exits again, so it is the first call that counts.
    process.exit = (status) => {
      resolve([status, output.stdout, output.stderr]);
      throw exited;
    };
    import(`${pathToFileURL(script)}?${runs++}`).catch(reject);
  });
  answer(JSON.stringify(outcome) + "\n");
}
exit();
