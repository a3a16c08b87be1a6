@0xdf07e61dd03e6630;

using Go = import "/go.capnp";
$Go.package("control");
$Go.import("quoll/schemas/control");

using Plan = import "../plan/plan.capnp";

# Everything that can be asked of the supervisor.
#
# The supervisor only ever serves. It calls nobody and accepts no capability, and
# each link bounds its message size and its calls in flight (internal/ipc/link).
# It knows who is asking by the socketpair that a call arrives on.

const protocolVersion :UInt16 = 2;
# The version of all that the quoll command says to a running VM: this file,
# agent.capnp, clone.capnp and the changes in settings.capnp. Raise it when one
# of them changes in a way that a VM which is already running would misread.
#
# A start records it. A VM with another version can only be listed and stopped,
# so three things must never change on the wire: Greeting.control,
# Control.status and Control.stop.

# Each daemon is served one of the next four interfaces, and no other calls.

interface Parent {
  # Held by each daemon, as the base of its own. A thief gains that process's
  # own settings, and can put false lines in the journal under that process's
  # name.

  settings @0 () -> (blob :Data);
  # The caller's message of settings.capnp, and after it each change so far.

  ready @1 () -> ();
  # The caller is serving. From vmmd: the guest is set up.

  record @2 (event :Event) -> ();
  # Adds a journal line. The supervisor takes only the kinds that are the
  # caller's business, cuts long fields, and drops and counts a flood.
}

interface FsdParent extends(Parent) {
  # Held by fsd. A thief can read the single files that the VM shares, and
  # write those that are writable, but can reach nothing else in their folders.

  useFile @0 (use :FileUse) -> (result :FileResult);
}

struct FileUse $Go.name("FileUseMsg") {
  file @0 :UInt8;
  # Its index among the plan's shared files.

  action @1 :FileAction;
  offset @2 :Int64;

  size @3 :UInt32;
  # How much to read, up to maxFileData.

  data @4 :Data;
}

const maxFileData :UInt32 = 32768;

enum FileAction {
  read @0;
  write @1;
  append @2;

  truncate @3;
  # To the offset.

  sync @4;
}

struct FileResult $Go.name("FileResultMsg") {
  errno @0 :UInt16;
  # In the host's numbering.

  data @1 :Data;

  # The rest is the file's state before.
  mode @2 :UInt32;
  size @3 :Int64;
  modified @4 :Int64;
}

interface LiveParent extends(Parent) {
  # Held by credd and netd, as the base of their own. Their settings can change
  # while they run.

  awaitChange @0 () -> (blob :Data);
  # Returns the next change to the caller's settings, or nothing. Asking again
  # says that the last one is in force.
}

interface CreddParent extends(LiveParent) {
  # Held by credd, which can open no file. A thief can falsify this VM's count of
  # tokens, and has the keys with which to use more in any case.

  count @0 (entries :List(Usage)) -> (spent :Int64);
  # Adds entries to the VM's ledger, and returns the tokens that the VM has used
  # in all its runs.
}

struct Usage $Go.name("UsageFields") {
  # Entries are summed, so one with negative numbers takes an earlier one back.

  time @0 :Int64;
  # When the request began, in Unix seconds.

  host @1 :Text;
  model @2 :Text;

  requests @3 :Int64;
  unknown @4 :Int64;
  # Those of the requests whose counts have not been read.

  input @5 :Int64;
  output @6 :Int64;
  cacheRead @7 :Int64;
  cacheWrite @8 :Int64;

  estimated @9 :Int64;
  # What the unknown requests count as, for the budget.
}

interface NetdParent extends(LiveParent) {
  # Held by netd, which can open no file. A thief learns the host's resolvers
  # and its hosts file.

  resolver @0 () -> (servers :List(Text), hosts :Data);
}

interface VmmdParent extends(Parent) {
  # Held by vmmd. A thief can end this VM. It cannot choose the hypervisor's
  # program, jail or descriptors, and arguments are taken only before any guest
  # code has run.

  spawnHypervisor @0 (args :List(Text)) -> ();
  # Works once.

  awaitStop @1 () -> ();
  # Returns when the guest should shut down.

  ending @2 (reason :Text, silentGuest :Bool) -> ();
  # Says why vmmd is about to exit, for the user to read. It changes no state:
  # a VM has stopped when its processes have ended.

  awaitRoom @3 () -> ();
  # Says that the hypervisor has paused the guest, because it could not write a
  # disk. Returns when that write is worth another try.
}

struct Event $Go.name("EventFields") {
  kind @0 :Text;
  # "exec" from vmmd. "connect", "deny", "ask" and "discard" from netd. "secret",
  # "mask", "deny", "model", "tool" and "rejected" from credd. "deny" from fsd.

  target @1 :Text;
  reason @2 :Text;
  command @3 :Text;

  secret @4 :Text;
  # A secret's name, never its value.

  method @5 :Text;
  path @6 :Text;
  status @7 :UInt16;
  count @8 :UInt32;

  failed @9 :Bool;
  # Set on a stop that nobody asked for, if the guest did not shut down in good order.

  model @10 :Text;
  tool @11 :Text;
  tokens @12 :UInt64;
}

struct Greeting $Go.name("GreetingMsg") {
  # The first message on the control socket, which has mode 0600 and admits the
  # supervisor's own uid only.

  union {
    control @0 :Void;
    # The connection speaks RPC from here on, and bootstraps a Control.

    exec @1 :Void;
    # The connection goes to vmmd unread. It speaks agent.capnp, from a Command on.

    publish @2 :UInt8;
    # The supervisor closes the published socket of this number. If a socket is
    # attached to the greeting, that one takes its place. A Published answers.
  }
}

struct Published $Go.name("PublishedMsg") {
  error @0 :Text;
  # Why the supervisor cannot serve the attached socket, if it cannot.
}

interface Control {
  # Held by the quoll command. A thief can stop this VM, and change its grants
  # and keys.

  status @0 () -> (status :Status);

  stop @1 (force :Bool) -> (forced :Bool, paused :Bool);
  # Returns when the VM's processes have ended. `forced` means that the guest
  # did not shut down by itself. It returns early, with `paused`, if the host
  # has no room for the guest's last writes. The stop goes on when it has.

  change @2 Change -> ();
  # Returns when the change is in force. A daemon that is slow to take it is
  # killed, and its successor starts with it.
}

struct Change $Go.name("ChangeMsg") {
  role @0 :Text;
  # Empty if the change is only to be journalled.

  settings @1 :Data;
  # That daemon's change message of settings.capnp, which is handed on unread.

  floor @2 :List(Plan.Reach);
  # With a change for netd, the supervisor's new allow-list of addresses.

  lines @3 :List(Line);
  # What is to be journalled.

  slot @4 :Text;
  # If set, the change makes the earlier ones with this slot needless, and only
  # the last few are kept for the daemon's successor.
}

struct Line $Go.name("LineMsg") {
  kind @0 :Text;
  target @1 :Text;
  reason @2 :Text;
}

struct Status $Go.name("StatusMsg") {
  state @0 :Text;
  # "starting", "running", "paused" or "stopping".

  processes @1 :List(Process);

  reason @2 :Text;
  # Why it is paused.
}

struct Process $Go.name("ProcessMsg") {
  role @0 :Text;
  pid @1 :Int32;

  # The layers in force beside seccomp, which no process runs without.
  landlockAbi @2 :UInt8;
  namespaces @3 :List(Text);
  cgroup @4 :Text;

  digest @5 :Text;
  # The digest of the policy that it was started with.
}

# The states that a supervisor reports.
const starting :Text = "starting";
const running :Text = "running";
const paused :Text = "paused";
const stopping :Text = "stopping";
