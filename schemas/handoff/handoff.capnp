@0xe8f959935c369355;

using Go = import "/go.capnp";
$Go.package("handoff");
$Go.import("quoll/schemas/handoff");

# The two links on which the supervisor passes sockets to a child: "clients" to
# vmmd, and "ports" to netd. Each message is one datagram.
#
# A stolen netd can send only to peers who have sent to a published port, and
# can ask only for connections that the supervisor's allow-list has. A stolen
# vmmd can ask for the file wire, which it would otherwise relay.

struct Message $Go.name("MessageMsg") {
  receipt @0 :UInt64;
  # Set if a socket is attached. The child sends it back in a `received`, and
  # only then does the supervisor close its own copy: macOS may destroy a socket
  # whose last reference is in flight.

  union {
    received @1 :Void;

    client @2 :Void;
    # To vmmd, with a connection to the control socket.

    filesWire @3 :Void;
    # From a vmmd that is the hypervisor too. The answer is the same, with the
    # hypervisor's end of the file wire if that is still to be had.

    connection @4 :Connection;
    datagram @5 :Datagram;
    dial @6 :Dial;
    dialed @7 :Dialed;
  }
}

struct Connection $Go.name("ConnectionMsg") {
  # To netd, with a connection that came to a published port.

  port @0 :UInt8;
  # The port's index among the VM's published ports.
}

struct Datagram $Go.name("DatagramMsg") {
  # A datagram that came to a published port, or netd's answer to one.

  port @0 :UInt8;

  ticket @1 :UInt64;
  # Stands for the peer, whose address netd never learns.

  payload @2 :Data;
}

struct Dial $Go.name("DialMsg") {
  # From netd, where there is no connect filter, as on macOS.

  id @0 :UInt64 $Go.name("ID");
  # Random, since a netd may receive the answer to its predecessor's request.

  address @1 :Text;
  # IP:PORT.

  udp @2 :Bool $Go.name("UDP");
}

struct Dialed $Go.name("DialedMsg") {
  # The answer to a Dial, with the socket unless it has an error.

  id @0 :UInt64 $Go.name("ID");
  errno @1 :UInt16;
}
