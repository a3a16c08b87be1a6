@0x9a8ebe56d164b68a;

using Go = import "/go.capnp";
$Go.package("intercept");
$Go.import("quoll/schemas/intercept");

# The wire between netd and credd, which alone hold it. Each stream
# (muxframe.capnp) starts with an Origin and then carries TLS records, so netd
# sees only ciphertext.
#
# A stream that netd opens is a guest's connection to that origin. A stolen
# netd can therefore use this VM's keys at their own origins, as the guest can,
# but cannot read them. Nor can it pose as an origin, which credd verifies.
#
# A stream that credd opens asks for a connection to that origin, and netd
# answers with a Dialed first. netd dials only origins that it intercepts, so a
# stolen credd can send keys nowhere else.

struct Origin $Go.name("OriginMsg") {
  address @0 :Text;
  # HOST:PORT, from the grant that the connection matched.
}

struct Dialed $Go.name("DialedMsg") {
  error @0 :Text;
  # Empty if netd has connected. Otherwise it says why not, and the stream ends.
}
