@0xf8e103910cc115b8;

using Go = import "/go.capnp";
$Go.package("settings");
$Go.import("quoll/schemas/settings");

# What each daemon is told about its VM. The quoll command writes these, and
# each daemon can fetch only its own, through Parent.settings. The supervisor
# hands them on unread. They last only as long as the VM runs, so no field is
# kept for an older build.

struct Vmmd $Go.name("VmmdMsg") {
  # Held by vmmd. A thief learns what the guest is told, which has placeholders
  # and no key.

  hypervisor @0 :Text;
  accel @1 :Text;
  # "kvm" or "tcg". The quoll command has already settled "auto".

  cpus @2 :UInt16;
  memoryMib @3 :UInt32;

  descriptors @4 :List(Descriptor);
  # The numbers at which the hypervisor will find its files and wires.

  setup @5 :Data;
  # A Setup of agent.capnp, for the guest.

  command @6 :Data;
  # A Command of agent.capnp to run at boot, or empty. The VM stops when it ends.

  timeoutNanos @7 :Int64;
  # If not zero, the VM is stopped this long after boot.

  trial @8 :Bool;
  # Another accelerator will be tried if the guest is silent, so do not wait long.

  keepStdin @9 :Bool;
  # The command's stdin stays open, for whoever attaches to it.

  volumesReadOnly @10 :List(Bool);
  # One for each volume. Where the policy has "volume-ro" descriptors, those
  # that are read-only take these in turn, and the others the "volume" ones.

  architecture @11 :Text;
  # The guest's, as Go names it.

  template @12 :Template;
  sharedRam @13 :Bool;
  # The template's RAM is a file of its own, which every VM maps privately.
  withRoot @14 :Bool;
  # The template has an image and a new disk, which it has mounted as its root.
}

enum Template {
  none @0;
  save @1;
  # The VM has no disks but those of withRoot, and is never set up. vmmd writes
  # its state to the "template" descriptor once the agent has answered.
  restore @2;
  # The hypervisor reads that state from its own "template" descriptor.
}

struct Descriptor $Go.name("DescriptorMsg") {
  name @0 :Text;
  number @1 :Int32;
}

struct Netd $Go.name("NetdMsg") {
  # Held by netd. A thief learns where the VM may connect, and the password of
  # the user's proxy, if it has one.

  policy @0 :NetPolicy;
  proxies @1 :Proxies;
}

struct NetdChange $Go.name("NetdChangeMsg") {
  policy @0 :NetPolicy;
  # It replaces the whole of the last one.

  answers @1 :List(Answer);
}

struct NetPolicy $Go.name("NetPolicyMsg") {
  # All that netd enforces. cli/internal/plan fills it in one place, for a start
  # and for a live change alike, and netd's parts read this very struct.

  grants @0 :List(Text);
  # In the syntax of --allow.

  pins @1 :List(Text);
  # In the syntax of --resolve.

  intercepted @2 :List(Text);
  # The HOST:PORT origins whose connections go through credd.

  hostsWithRules @3 :List(Text);
  # The hosts that have HTTP rules, which plain HTTP would get round.

  ports @4 :List(Port);
  # What is published, by the supervisor's number for each socket.

  ask @5 :Ask;
}

struct Ask $Go.name("AskMsg") {
  timeoutNanos @0 :Int64;
  # How long a connection that has no grant is held. Zero refuses it at once.

  never @1 :List(Text);
  # The HOST:PORT targets that are refused without a question.
}

struct Answer $Go.name("AnswerMsg") {
  # It settles the connections that are held for a target now, and no others.

  target @0 :Text;
  allow @1 :Bool;
}

struct Port $Go.name("PortMsg") {
  guest @0 :UInt16;
  # Zero if nothing is published at this number.

  udp @1 :Bool;
}

struct Proxies $Go.name("ProxiesMsg") {
  # The values of HTTP_PROXY, HTTPS_PROXY and NO_PROXY. A proxy's password is
  # the one credential that netd holds.

  plain @0 :Text;
  secure @1 :Text;
  except @2 :Text;

  addresses @3 :List(Text);
  # Where the proxies' names led when the VM started, in the syntax of --resolve.

  roots @4 :Data;
  # The PEM certificates against which an https:// proxy is verified.
}

struct Fsd $Go.name("FsdMsg") {
  # Held by fsd. A thief learns which names are hidden and protected.

  shares @0 :List(Share);
  # In the order of their descriptors. fsd is never told a path of the host's.

  mark @1 :UInt64;
  # For files.capnp's Hello.

  layerBytes @2 :Int64;
  # What the layers of all the shares may hold together.

  undoBytes @3 :Int64;
  # What one checkpoint of a share's history may hold. Zero keeps none.
}

struct Share $Go.name("ShareMsg") {
  label @0 :Text;
  # Where the guest sees it, for the journal.

  layered @1 :Bool;
  # The guest writes in a layer over it, which is the next "share-rw" descriptor.

  hide @2 :List(Text);
  unprotect @3 :List(Text);

  protect @4 :List(Text);
  # Globs of what is protected beside the usual.

  inner @5 :List(Text);
  # Globs of the other shares that lie in this one.

  temporary @6 :Bool;
  # Its layer is never applied.

  writable @7 :Bool;
  # It is the next "share-rw" descriptor, and the two after that are the layer
  # of its held files and its history. Otherwise it is the next "share-ro" one.

  file @8 :Bool;
  # It is a single file, which only the supervisor can reach. It has no
  # descriptor.
}

struct Credd $Go.name("CreddMsg") {
  # Held by credd. With CreddChange, it is the only message that holds a key. A
  # thief gains this VM's keys, and can pose as their origins to this guest.

  caCertificate @0 :Data;
  caKey @1 :Data;
  # This VM's CA, as DER and PKCS #8. It is made anew at each start.

  roots @2 :Data;
  # The PEM certificates against which origins are verified.

  secrets @3 :List(Secret);
  rules @4 :List(Rule);
  apis @5 :List(Api) $Go.name("APIs");

  tokenBudget @6 :Int64;
  # Once the VM has used so many tokens, its model requests are refused. Zero is
  # no limit.
}

struct CreddChange $Go.name("CreddChangeMsg") {
  # A new value for one secret. An empty one withdraws it, until it gets another.

  name @0 :Text;
  value @1 :Text;

  whole @2 :Credd;
  # With no name, this replaces the secrets, the rules, the APIs and the budget. A
  # secret that has no value keeps its old one. A CA is added to the others, and
  # roots are kept.

  renewable @3 :Bool;
  # As in a Secret. Such a change also answers credd's question for a new value.

  advice @4 :Text;
  # What the user must do, if the secret can no longer be renewed.

  unchanged @5 :Bool;
  # The change is only an answer, and the secret keeps its value.
}

struct Rule $Go.name("RuleMsg") {
  # A request must be covered by one of its origin's rules that has methods or
  # paths, if there is any, and be within the rate of each rule that covers it.

  name @0 :Text;
  origin @1 :Text;

  methods @2 :List(Text);
  paths @3 :List(Text);
  # An empty list covers all.

  perMinute @4 :UInt32;
  # Zero is no limit.

  ignoreCase @5 :Bool;
  # The origin takes a path to mean the same however it is capitalised.

  lfsDownload @6 :Bool $Go.name("LFSDownload");
  # The body must be a batch request of Git LFS that asks for downloads.

  gitPush @7 :Bool;
  branches @8 :Text;
  # The body must be a push that deletes no ref. If there is a glob of branches,
  # it may change only those.
}

struct Api $Go.name("APIMsg") {
  # An origin that serves an agent's model. A request to it must pass this and
  # the origin's rules.

  origin @0 :Text;

  kind @1 :Text;
  # One of the kinds at the end of this file.

  base @2 :Text;
  # The path under which the API lies, with no slash at its end.

  paths @3 :List(Text);
  headers @4 :List(Text);
  # What the user allows beside what the kind does. Bodies sent to these paths
  # are not read.

  ownLogin @5 :Bool;
  # The guest may send a credential of its own.

  providerTools @6 :Bool;
  # The guest may ask the provider to contact other hosts.
}

struct Secret $Go.name("SecretMsg") {
  name @0 :Text;
  placeholder @1 :Text;
  value @2 :Text;

  origins @3 :List(Text);
  # The HOST:PORT origins that may be sent the value.

  headers @4 :List(Text);
  # Where it may be set, beside the usual headers.

  readOnly @5 :Bool;
  # It is sent only with GET and HEAD.

  parameters @6 :List(Text);
  # The parameters of a query in which it may be set.

  renewable @7 :Bool;
  # A process on the host reads the journal, and answers a "rejected" line about
  # this secret with a CreddChange.

  signs @8 :Bool;
  # The value is an AWS profile's keys, as internal/awskeys writes them. They are
  # set nowhere, and sign the requests whose key id is the placeholder.
}

# The kinds of API. Of the last, credd knows neither the paths nor the bodies.
const anthropicAPI :Text = "anthropic";
const openAIAPI :Text = "openai";
const chatGPTAPI :Text = "chatgpt";
const googleAPI :Text = "google";
const otherAPI :Text = "other";

# The hypervisors. The last is QEMU with the NIC that Cloud Hypervisor needs, so
# that this NIC can be tested without KVM.
const qemu :Text = "qemu" $Go.name("QEMU");
const cloudHypervisor :Text = "cloud-hypervisor";
const vz :Text = "vz" $Go.name("VZ");
const qemuVhostUser :Text = "qemu-vhost-user" $Go.name("QEMUVhostUser");
