@0xaa35ea671a01567e;

using Go = import "/go.capnp";
$Go.package("plan");
$Go.import("quoll/schemas/plan");

# How a VM's processes are started. The quoll command writes a Plan, the
# supervisor turns each of its programs into a Launch, and the launcher jails
# itself and becomes that program. All three run with the user's authority, and
# none of these messages holds anything that a guest said.

struct Plan $Go.name("PlanMsg") {
  # The first message on the supervisor's "owner" descriptor.

  launcher @0 :Text;
  programs @1 :List(Program);
  # One for each row of the supervisor's table, or a single one for a job.

  callNames @2 :List(Text);
  # System call names by number, so that a kill can say which call it was for.

  # The rest is for a VM. The job supervisor does not read it.

  name @3 :Text;
  id @4 :Text;
  folder @5 :Text;
  # The VM's own directory, which takes the log.

  ephemeral @6 :Bool;
  # The VM ends, and its directory is removed, when the "owner" descriptor closes.

  journal @7 :Text;
  lastSequence @8 :UInt64;
  # The journal's path, and the number of its last line.

  floor @9 :List(Reach);
  # The supervisor's allow-list of addresses, which holds if netd is taken over.

  digest @10 :Text;
  # The digest of the supervisor's own policy.

  noCgroup @11 :Text;
  # Why the programs have no cgroup, for the journal.

  journald @12 :Text;
  # If not empty, the socket of a journald that gets each journal line too.

  vmmdHasNic @13 :Bool;
  # The NIC's frames go between netd and vmmd, and not the hypervisor.

  pausesOnWriteError @14 :Bool;
  # The hypervisor pauses its guest when a write to a disk fails, and tries it
  # again later. So the supervisor may make writes fail, to keep the reserve.

  writesVolume @15 :Bool;
  # An ephemeral VM is then shut down in good order, even if its owner is killed.

  sharedFiles @16 :List(SharedFile);
}

struct SharedFile $Go.name("SharedFileMsg") {
  # A single file that the VM shares. Its folder is the next of fsd's files
  # that is called "file-folder", which the supervisor keeps for itself.

  name @0 :Text;
  writable @1 :Bool;
}

struct Reach $Go.name("ReachMsg") {
  # Destinations that the supervisor will connect netd to.

  prefix @0 :Text;
  # An address range. Empty means every public address that is not the host's.

  port @1 :UInt16;
  # Zero means every port.

  udp @2 :Bool;
  # If not set, the protocol is TCP.
}

struct Program $Go.name("ProgramMsg") {
  role @0 :Text;
  path @1 :Text;
  jail @2 :Jail;

  settings @3 :Data;
  # A message of settings.capnp. The supervisor hands it on unread. credd's
  # holds the keys.

  files @4 :List(Descriptor);
  # Files that the quoll command opened for this program, numbered as the
  # supervisor inherited them.

  cgroup @5 :Text;
  # A cgroup that has the jail's limits, if the host let the quoll command make one.

  args @6 :List(Text);
  env @7 :List(Text);
  # Only for a job that runs a foreign program, such as git. Quoll's own programs
  # have no environment.
}

struct Descriptor $Go.name("DescriptorMsg") {
  name @0 :Text;
  number @1 :Int32;
}

struct Jail $Go.name("JailMsg") {
  # A file of policies/jails, flattened for one architecture.

  policy @0 :Text;
  # The file's name, for messages.

  denyList @1 :Bool;
  # The supervisor's jail: `calls` are refused and all others allowed. It has
  # no Landlock and no namespaces, which its children would inherit.

  calls @2 :List(CallRule);
  paths @3 :List(PathRule);

  descriptors @4 :List(Descriptor);
  # The only descriptors that the program may be given, and their numbers.
  # Several files of one name take the numbers that follow.

  limits @5 :List(Limit);
  namespaces @6 :List(Text);

  dropRoot @7 :Bool;
  # If Quoll was started as root, run under an unprivileged uid.

  landlockAbi @8 :UInt8;
  # The newest Landlock ABI to use. An older kernel gets what it has, down to 2.

  connects @9 :List(Text);
  # What the supervisor will connect the program to: "floor", which is its
  # allow-list of addresses, or a wire's name.

  memoryBytes @10 :UInt64;
  tasks @11 :UInt32;
  # The limits of its cgroup.

  requireNamespaces @12 :Bool;
  leastLandlockAbi @13 :UInt8;
  # From limits.toml: fail rather than run with less.

  digest @14 :Text;
  # The policy's digest, as `quoll policy show` prints it.

  seatbelt @15 :Text;
  # On macOS, the profile that takes the place of the calls and paths.
}

struct CallRule $Go.name("CallRuleMsg") {
  number @0 :Int32;

  errno @1 :UInt16;
  # Zero allows the call. Otherwise it fails with this error.

  when @2 :List(Condition);
  # All must hold.
}

struct Condition $Go.name("ConditionMsg") {
  # argument & mask == value, or argument < value.

  argument @0 :UInt8;
  less @1 :Bool;
  mask @2 :UInt64;
  value @3 :UInt64;

  ownPid @4 :Bool;
  # The value is the jailed process's pid, which only the launcher knows.
}

struct PathRule $Go.name("PathRuleMsg") {
  # Either a path, or whatever the descriptors of one name refer to.

  path @0 :Text;
  descriptor @1 :Text;
  access @2 :Access;
}

enum Access {
  read @0;
  # Read files and list directories.

  load @1;
  # The same, and serve as a program's ELF interpreter.

  write @2;
  # Read, and change files, directories and links. Never devices or sockets.

  device @3;
  # Read, write and ioctl.
}

struct Limit $Go.name("LimitMsg") {
  resource @0 :Int32;
  value @1 :UInt64;
}

struct Launch $Go.name("LaunchMsg") {
  # What the launcher reads on its standard input.

  jail @0 :Jail;
  path @1 :Text;
  args @2 :List(Text);

  descriptors @3 :List(Descriptor);
  # What the launcher was really given. It closes everything else.

  namespaces @4 :List(Text);
  # The namespaces that the launcher was started in.

  uid @5 :UInt32;
  gid @6 :UInt32;
  # Who started it. In a new user namespace the launcher cannot tell.

  diesWithParent @7 :Bool;
  env @8 :List(Text);
}

struct Launched $Go.name("LaunchedMsg") {
  # The launcher's answer. The socket closes once it has become the program.

  listener @0 :Int32;
  # The seccomp listener's number in the launcher. The supervisor takes a copy,
  # and the original closes at exec.

  landlockAbi @1 :UInt8;
  error @2 :Text;

  namespacesFailed @3 :Bool;
  # The host let the namespaces be made but not used. Try again without them.
}

struct Outcome $Go.name("OutcomeMsg") {
  # The supervisor's answer to a Plan: the guest is ready, or the job is done,
  # unless there is an error.

  error @0 :Text;

  silentGuest @1 :Bool;
  # The guest never spoke, so another accelerator may do better.

  noNamespaces @2 :Text;
  # Why the jails lack namespaces, if they do.

  status @3 :UInt8;
  # The exit status of a job that failed by itself.

  violated @4 :Bool;
  # The hypervisor was killed by its jail, which is no fault of the accelerator's.

  namespacesRefused @5 :Bool;
  # The error is that the host does not allow the namespaces that a jail requires.
}

# The roles of a VM's processes.
const supervisor :Text = "supervisor";
const vmmd :Text = "vmmd";
const hypervisor :Text = "hypervisor";
const netd :Text = "netd";
const fsd :Text = "fsd";
const credd :Text = "credd";
