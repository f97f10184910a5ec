// Ends the process before it connects to anything but 127.0.0.1. Every client in
// Node, fetch and TLS too, goes through this method.
const net = require("node:net");

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...args) {
  const [first, second] = Array.isArray(args[0]) ? args[0] : args;
  const host = typeof first === "object" ? first.host : second;
  if (host !== "127.0.0.1") {
    console.error(`refused a connection to ${host}`);
    process.exit(1);
  }
  return connect.apply(this, args);
};
