@0xefd7b9ad0b729ed2;

using Go = import "/go.capnp";
$Go.package("output");
$Go.import("quoll/schemas/output");

# The "output" link, on which vmmd sends the supervisor what the VM's own
# command writes. The supervisor stores it for `quoll logs`, and never answers.
#
# A stolen vmmd can store false output, in a file of bounded size. It cannot
# choose the format or the time of what is stored.

struct Chunk $Go.name("ChunkMsg") {
  data @0 :Data;
  # The guest's bytes, which the supervisor stores without reading them.

  stderr @1 :Bool;
  # If not set, they were written to stdout.
}

const maxData :Int32 = 32768;
# The most bytes in one Chunk.

const maxMessage :Int32 = 32832;
# The supervisor stops reading the link at a message that is larger.
