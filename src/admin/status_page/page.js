// Whatever the server sends goes in as text, never as markup.
const byId = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const time = (micros) => (micros < 1000 ? `${count(micros)} µs` : `${(micros / 1000).toFixed(1)} ms`);
const size = (bytes) => `${(bytes / 2 ** 20).toFixed(1)} MiB`;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function fill(id, rows) {
  const heads = byId(id).parentElement.tHead.rows[0].cells;
  const cell = (text, index) => Object.assign(element("td", text), { className: heads[index].className });
  byId(id).replaceChildren(...rows.map((row) => element("tr", ...row.map(cell))));
}

function showMode(text, isWell) {
  byId("mode").textContent = text;
  byId("mode").classList.toggle("unwell", !isWell);
}

function show(now, before) {
  const seconds = (now.uptime - before.uptime) / 1000;
  const operations = now.operations.map((each, index) => {
    const [done, sum] = ["count", "sum"].map((key) => Math.max(0, each[key] - before.operations[index][key]));
    return { ...each, rate: seconds > 0 ? done / seconds : 0, mean: done ? time(sum / done) : "" };
  });
  const rate = (kind) => count(operations.reduce((sum, it) => sum + (it.kind === kind ? it.rate : 0), 0));
  const figures = {
    "Reads/s": rate("read"), "Writes/s": rate("write"), Nodes: count(now.nodes),
    Sessions: count(now.sessions), Connections: count(now.connections), Watches: count(now.watches),
    Cache: size(now.cacheBytes), Disk: size(now.diskBytes),
  };
  showMode(now.mode ?? "no quorum", now.mode && now.mode !== "read-only");
  byId("about").textContent = [
    now.id && `server ${now.id}`, `zxid ${now.zxid}`, `up ${count(now.uptime / 60000)} min`, now.version,
  ].filter(Boolean).join(" · ");
  byId("figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => element("div", element("dt", name), element("dd", value))),
  );
  byId("ensemble").hidden = !now.members.length;
  fill("members", now.members.map((it) => [it.id, it.address, it.role, it.state, it.lag ?? ""]));
  fill("operations", operations.filter((it) => it.median !== null).map(
    (it) => [it.name, count(it.rate), it.mean, time(it.median), time(it.p99)],
  ));
  fill("busiest", now.busiest.map((it) => [it.address, it.last, count(it.rate), count(it.requests), time(it.latency)]));
  if (now.hasTree && byId("tree").hidden) browse();
  byId("tree").hidden = !now.hasTree;
}

async function poll(before) {
  let now;
  try {
    now = await (await fetch("status/overview")).json();
  } catch {
    showMode("not answering", false);
  }
  if (now) show(now, before ?? now);
  setTimeout(poll, 1000, now);
}

async function read(path) {
  // A header's value is bytes, and the server takes them as UTF-8.
  const password = String.fromCharCode(...new TextEncoder().encode(byId("password").value));
  try {
    const headers = password ? { Authorization: `digest ${password}` } : {};
    return await (await fetch(`status/node?${new URLSearchParams({ path })}`, { headers })).json();
  } catch {
    return { error: "The server does not answer" };
  }
}

const chosenPath = () => new URLSearchParams(location.hash.slice(1)).get("path") || "/";

async function browse() {
  const path = chosenPath();
  const node = await read(path);
  if (path !== chosenPath()) return;
  const names = path.split("/").filter(Boolean);
  const link = (text, parts) =>
    Object.assign(element("a", text), { href: `#${new URLSearchParams({ path: `/${parts.join("/")}` })}` });
  byId("trail").replaceChildren(link("root", []), ...names.map((name, index) => link(`/${name}`, names.slice(0, index + 1))));
  byId("node").textContent = node.error ?? [
    `${count(node.bytes)} bytes${node.isCut ? ", of which the first are shown" : ""}`,
    `${count(node.childCount)} children${node.childCount > node.children.length ? ", of which the first are shown" : ""}`,
    `version ${node.version}`,
    node.changed && `changed ${new Date(node.changed).toISOString()}`,
    node.isEphemeral && "ephemeral",
    ...node.acl,
  ].filter(Boolean).join(" · ");
  byId("data").textContent = node.data ?? "";
  byId("children").replaceChildren(...(node.children ?? []).map((name) => element("li", link(name, [...names, name]))));
}

addEventListener("hashchange", browse);
byId("password").addEventListener("change", browse);
poll();
