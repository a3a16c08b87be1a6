@0xfa18bb1905099d7c;

using Go = import "/go.capnp";
$Go.package("agent");
$Go.import("quoll/schemas/agent");

# The wire between vmmd and the agent in the guest. vmmd opens a stream
# (muxframe.capnp) for each Request.
#
# Assume that the agent has been replaced. All it can send is a Reply or an
# Output, on a stream that the host opened. Neither names a host path, a VM or
# a state. A lying agent can misreport its own command's output and status.

struct Request $Go.name("RequestMsg") {
  union {
    hello @0 :Void;
    # Answered with a Reply, which shows that the accelerator can run a guest.

    setup @1 :Setup;
    # Answered with a Reply. Only now does the agent touch a disk or a share.

    exec @2 :Command;
    # Followed by Inputs, and answered with Outputs.

    shutdown @3 :Void;
    # Not answered. The host waits for the hypervisor to exit.

    update @4 :Setup;
    # Answered with a Reply. The variables, certificates, settings for git and
    # the relay port become as it says.

    markClock @5 :Void;
    setClock @6 :Int64;
    # Each is answered with a Reply. The second gives the Unix time, in
    # nanoseconds, at which the first arrived, so it is true however late it is.

    freeze @7 :Void;
    # Answered with a Reply once the VM's own disk is flushed. Nothing more is
    # written to it until the stream closes.

    flush @8 :Bool;
    # Answered with a Reply once every program is suspended, and what they wrote
    # is in the shares and the volumes, and if this is set on the VM's own disk.
    # So it stays until the stream closes.

    syncShares @9 :Void;
    # Answered with a Reply once what has been written so far is in the shares.

    becomeTemplate @10 :Bool;
    # Takes the place of hello in a guest that is about to be saved. The guest
    # first does what may save a VM time, and needs nothing of one. If this is
    # true it has an image and a new disk, and also mounts its root.
  }
}

struct Reply $Go.name("ReplyMsg") {
  error @0 :Text;

  phases @1 :List(PhaseEnd);
  # Those of the start that have ended since the last Reply. They are only logged.
}

struct PhaseEnd $Go.name("PhaseEndMsg") {
  phase @0 :Phase;
  ageMicros @1 :UInt32;
}

enum Phase {
  kernel @0;
  drivers @1;
  network @2;
  clock @3;
  disks @4;
  root @5;
  hostname @6;
  mounts @7;
  settings @8;
}

struct Setup $Go.name("SetupMsg") {
  hostname @0 :Text;
  unixNanos @1 :Int64;
  entropy @2 :Data;
  shares @3 :List(Share);

  user @4 :Text;
  # Who runs a Command that names nobody, and who seems to own shared files.

  env @5 :List(Text);
  # K=V for every Command. A secret's variable holds its placeholder.

  certificates @6 :Data;
  # PEM certificates to trust beside the image's.

  publishes @7 :Bool;
  # Whether to serve the relay port, which internal/guestnet describes.

  hostRoots @8 :Data;
  # What to trust beside those certificates, if the image has no CAs.

  gitConfig @9 :Text;
  # Settings for git, below the user's own. It holds placeholders, and no key.

  imageEnv @10 :List(Text);
  # The image's own variables, which any others replace.

  imageFolder @11 :Text;
  # Where a Command that names no folder runs. It is made if it is missing.

  volumes @12 :List(Volume);
  clones @13 :List(Clone);

  npmConfig @14 :Text;
  cargoConfig @15 :Text;
  # The user's mirrors, as those tools' settings. They hold placeholders, and no key.

  imageName @16 :Text;
  imageDigest @17 :Text;
  firstImageName @18 :Text;
  # Set only for a VM that has been moved to another image. The last is the
  # image that it was made with.

  tools @19 :List(Tool);

  docker @20 :Bool;
  # Whether to run the engine that is on the tool named "docker".

  containerEnv @21 :List(Text);
  # K=V for each of that engine's containers, beside what leads to the CAs.

  init @22 :Bool;
  # The VM's own command is to be process 1.

  stopSignal @23 :Text;
  # What asks that command to end, as the image's STOPSIGNAL spells it.

  unattended @24 :Bool;
  # vmmd starts that command at once, so others can wait for it.
}

struct Tool $Go.name("ToolMsg") {
  # Another image's disk, read-only. Its serial number follows the volumes'.

  name @0 :Text;

  command @1 :Text;
  # If set, that program of the tool's is found after all of the image's own.
}

struct Clone $Go.name("CloneMsg") {
  # A directory of the guest's own disk, which clone.capnp fills. No command
  # runs until it has been filled once.

  path @0 :Text;

  key @1 :Text;
  # The directory's name on that disk.
}

struct Volume $Go.name("VolumeMsg") {
  # The Nth volume's disk has the serial number "volumeN", counting from 0.

  path @0 :Text;

  readOnly @1 :Bool;
  # This only informs the guest. The hypervisor has the disk open for reading only.
}

struct Share $Go.name("ShareMsg") {
  # The Nth share's root is node N of files.capnp, counting from 1.

  path @0 :Text;

  readOnly @1 :Bool;
  # This only informs the guest's kernel. fsd enforces it.

  private @2 :List(Text);
  # Globs of what is kept on the guest's own disk instead.

  tracked @3 :List(Text);
  # Globs of what is shared all the same, because git tracks files in it.

  temporary @4 :Bool;
  # The guest's changes end when the VM stops.
}

struct Command $Go.name("CommandMsg") {
  args @0 :List(Text);
  # Empty means the image's shell.

  env @1 :List(Text);
  user @2 :Text;
  folder @3 :Text;
  terminal @4 :Bool;
  rows @5 :UInt16;
  columns @6 :UInt16;

  operation @7 :Operation;

  session @8 :Session;
  sessionName @9 :Text;

  host @10 :Host;

  own @11 :Bool;
  # This is the command that the VM was made for.
}

struct Host $Go.name("HostMsg") {
  # What a Command follows of the user's own environment, as far as the image
  # can, and unless a variable says otherwise.

  locale @0 :Text;
  # Empty unless it is one of UTF-8.

  terminalType @1 :Text;

  timeZone @2 :Text;
  timeZoneRule @3 :Text;
  # Its name, and for an image that lacks that, its present rule in POSIX's form.
}

enum Session {
  # A session is a command whose terminal stays in the guest, and outlasts
  # whoever looks at it.

  none @0;

  start @1;
  # Runs the command. This stream gives it only signals. Its stdout has one byte
  # for each of package agentwire's session events, and at the end its stderr
  # has the text of the screen.

  startOnJoin @2;
  # The same, but the command waits for its first viewer.

  join @3;
  # Makes this stream the viewer, in place of any other. Its stderr has the URLs
  # that the command wants opened, one to a line. When it closes, nothing ends.
}

enum Operation {
  # What the quoll command wants of vmmd. Each ends with an exit Output.

  run @0;

  ping @1;
  # Ends when the agent has answered.

  attach @2;
  # Joins the VM's own command, in place of whoever had joined it.

  update @3;
  # A Setup follows, for the agent.

  freeze @4;
  # A `consumed` Output says that the guest claims to have frozen its disk. It
  # thaws when the client goes.

  clone @5;
  # As `run`, but the agent itself takes stdin, as clone.capnp describes.

  flush @6;
  # As `freeze`, but for all that the guest writes, so that its power can be cut.

  flushShared @7;
  # As `flush`, but for the VM's own disk, which is about to be removed.

  syncShares @8;
  # Ends once what the guest has written so far is in its shares.
}

enum Channel {
  stdout @0;
  stderr @1;
}

struct Input {
  # From the quoll command to a running Command. If the stream closes first,
  # the command gets SIGHUP.

  union {
    stdin @0 :Data;
    # At most 256 KiB may be unconsumed, so a signal never waits behind input.

    endStdin @1 :Void;

    signal @2 :Text;
    # By name, such as "SIGINT": numbers differ between hosts.

    resize :group {
      rows @3 :UInt16;
      columns @4 :UInt16;
    }

    abandon @5 :Channel;
    # Nobody reads this channel any more, so writing to it should fail.

    redraw @6 :Void;
    # The viewer of a session has lost what was on its screen.
  }
}

struct Output {
  # From a running Command. vmmd checks each and builds a new one for the
  # quoll command, which never reads bytes that the guest laid out.

  union {
    data :group {
      channel @0 :Channel;
      bytes @1 :Data;
    }

    consumed @2 :UInt32;
    # This many more bytes of stdin have reached the command.

    exit :group {
      # The last message. A stream that ends without it is a lost VM.

      status @3 :UInt8;
      # As in a shell: 128+N for signal N.

      error @4 :Text;
      # Why the command could not be started, or was killed, if the agent knows.
    }
  }
}
