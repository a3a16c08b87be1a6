@0x9e72034d27c62f55;

using Go = import "/go.capnp";
$Go.package("clone");
$Go.import("quoll/schemas/clone");

# How the quoll command talks to the guest about a share in clone mode. A
# Request is the start of the stdin of a `clone` operation (agent.capnp).
#
# The command holds one end, and the clones' server in the guest the other.
# Whoever takes over that server gains only what the guest has already: the
# clone. It can send any commits, which the user sees before they are applied.
#
# Assume that the guest's side has been replaced. Its answer goes unread to the
# one-shot fsd, and what it says counts only as a description of its own clone.

struct Request $Go.name("RequestMsg") {
  folder @0 :Text;
  # Where the clone is in the guest.

  union {
    wait @1 :Void;
    # Ends once the clone may have changed and the guest has paused.

    checkpoint @2 :Checkpoint;
    # Answered with nothing if the clone is as `have` says. Otherwise with a
    # Manifest, and then one pack for each of its repositories.

    update @3 :Update;
    # Followed by a tar stream, in which N/PATH belongs at PATH in the git
    # directory of the Nth step. Once the guest has all of it, it finishes the
    # update even if the host goes away or the power is cut.
  }
}

struct Checkpoint $Go.name("CheckpointMsg") {
  have @0 :List(Repository);
  # The last checkpoint. The packs leave out what it reaches.

  base @1 :List(Repository);
  # A file of the base stays in the snapshot while it exists, even if ignored.

  full @2 :Bool;
  # Look at every file, and not only at those that were reported changed.

  always @3 :Bool;
  # Answer even if nothing has changed.
}

struct Manifest $Go.name("ManifestMsg") {
  repositories @0 :List(Repository);
  # The first is the clone itself.

  token @1 :Text;
  # That of the last Update that was made.
}

struct Repository $Go.name("RepositoryMsg") {
  # git.State explains the fields.

  path @0 :Text;
  kind @1 :Text;
  branch @2 :Text;
  head @3 :Text;
  index @4 :Text;
  work @5 :Text;
  busy @6 :Bool;
  refs @7 :List(Ref);
  stashes @8 :List(Text);
  lfs @9 :List(Ref);
}

struct Ref $Go.name("RefMsg") {
  name @0 :Text;
  id @1 :Text;
}

struct Update $Go.name("UpdateMsg") {
  token @0 :Text;
  mode @1 :Mode;
  steps @2 :List(Step);

  workdir @3 :Text;
  # A directory to make, relative to the clone. Git does not track empty ones.
}

enum Mode {
  merge @0;
  # Change nothing unless each repository is still as its step's `from` says.

  force @1;
  # Overwrite what is in the way, and abandon an unfinished merge or rebase.

  repair @2;
  # Make each repository anew, and leave the working tree as it is.

  rebuild @3;
  # Make each repository anew, and check its files out.
}

struct Step $Go.name("StepMsg") {
  from @0 :Repository;
  # Without `work` if the repository is to be made.

  to @1 :Repository;

  base @2 :Text;
  # The tree of the base's files.

  setup @3 :Setup;
}

struct Setup $Go.name("SetupMsg") {
  config @0 :List(Text);
  # Lines of git's config. They hold no credential and name no program.

  exclude @1 :Text;
  # The user's own ignore patterns.

  sparse @2 :Text;
  # The patterns of a sparse checkout, if it is to be one.

  shallow @3 :List(Text);
}
