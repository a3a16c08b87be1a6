@0xe1a6dde5a019c651;

using Go = import "/go.capnp";
$Go.package("fsdjob");
$Go.import("quoll/schemas/fsdjob");

# The wire between the quoll command and the one-shot fsd, which does for it
# whatever parses files that a guest has made, and kernel packages. It gets one
# Request and then exits. Unless the Request says otherwise, it answers with a
# Change for each path that it has something to say about.
#
# Only the command that started it holds the other end. Whoever takes it over
# can read the host's folder, write the other folders that it was given, and lie
# in its answers. It has no network and cannot write the host's folder.

struct Request $Go.name("RequestMsg") {
  union {
    unpack @0 :Limits;
    # Unpacks the tar stream that follows into its one folder, which is empty.

    list @1 :Listing;
    # This and all that take a Selection get the host's folder to read, and
    # then the layer.

    stage @2 :Selection;
    # Gets an empty folder too. It writes there as N the file or link that the
    # Nth change leads to, and answers with the changes that no longer hold.

    settle @7 :Selection;
    # Notes in the layer that these changes have been applied.

    binary @8 :Selection;
    # Answers with git's binary patch for each change, without its header. It
    # comes in pieces, and a Change with no patch ends each.

    discard @3 :Selection;
    # Drops whatever the layer has at these paths.

    checkpoint @4 :Void;
    # Reads the answer to a checkpoint of clone.capnp, which follows. It writes
    # the Nth pack to N.pack in its one folder, and answers with the Manifest
    # once all is within the limits.

    judge @5 :Judgement;
    # Gets the host's folder, and answers with each Change that follows whose
    # file the host's tools may run.

    refs @6 :GitDir;
    # Gets the host's folder and the layer, and answers with a Repository of the
    # HEAD and refs that the guest has written in this git directory.

    kernel @9 :Void;
    # Gets no folder. Unpacks the Debian package or kernel image in the File
    # that follows, and answers with a Kernel. The command then hangs up, or
    # sends a File for each module that is wanted and one with no name. The
    # answer to that is KernelParts. All the Files together may take 2 GiB.
  }
}

struct GitDir $Go.name("GitDirMsg") {
  path @0 :Text;
  # From the share's root.

  head @1 :Text;
  # From there: HEAD, or that of a linked worktree.
}

struct Judgement $Go.name("JudgementMsg") {
  count @0 :UInt32;
  # This many Changes follow.

  protect @1 :List(Text);
  unprotect @2 :List(Text);

  signs @3 :List(Text);
  # The paths in the guest's trees by whose names git knows a repository.
}

struct Limits $Go.name("LimitsMsg") {
  bytes @0 :Int64;
  files @1 :Int64;
}

struct Listing $Go.name("ListingMsg") {
  under @0 :List(Text);
  # Only changes at or under these paths, if there are any.

  patches @1 :Bool;

  protect @2 :List(Text);
  # Globs of what the host's tools run, beside the usual.
}

struct Selection $Go.name("SelectionMsg") {
  count @0 :UInt32;
  # This many Changes follow.
}

struct Change $Go.name("ChangeMsg") {
  path @0 :Text;
  # From the share's root. It may be any bytes but NUL.

  before @1 :State;
  after @2 :State;
  # The base, and the guest's version.

  problem @3 :Text;
  # Why it cannot be applied, if it cannot.

  runByHost @4 :Bool;
  # Whether the host's tools may run or obey the file.

  patch @5 :Text;
  # The hunks of a unified diff.

  unshown @6 :Bool;
  # The contents differ, and are binary or too large for a patch.

  gitDir @7 :Text;
  # The git directory of the host's that the path is in, if any: a path from
  # the share's root, or "." for the root itself.

  removal @8 :Text;
  removalUnshown @9 :Bool;
  # If a file has become a link or the reverse, these are for the old one's
  # removal, and patch and unshown for the new one.

  merged @10 :Bool;
  # The host has changed the file too, and both changes are kept.

  folderMode @11 :UInt32;
  # If the guest has a folder, the mode that the host's is to have.

  diskFull @12 :Bool;
  # There was no room to stage it.
}

struct State $Go.name("StateMsg") {
  mode @0 :UInt32;
  # The kind, and a file's or a folder's permissions. Zero if there is no file.

  hash @1 :Text;
  # SHA-256 of a file's contents or a link's text.
}

struct File $Go.name("FileMsg") {
  # Its contents follow it on the wire, as plain bytes.

  name @0 :Text;
  size @1 :Int64;
}

struct Kernel $Go.name("KernelMsg") {
  release @0 :Text;

  architecture @1 :Text;
  # As Go names it.

  wantsModules @2 :Bool;
  # It came as a bare image, so its modules are in files beside it, if anywhere.
}

struct KernelParts $Go.name("KernelPartsMsg") {
  # The three files that a VM boots from. Their contents follow on the wire, as
  # plain bytes, in this order.

  initramfsSize @0 :Int64;
  modulesSize @1 :Int64;
  imageSize @2 :Int64;

  missingDriver @3 :Text;
  # If set, no guest could boot for lack of this driver, and nothing follows.
}

struct ImageRequest $Go.name("ImageRequestMsg") {
  # For the one-shot fsd that makes images, which answers with an ImageConfig.
  # Whoever takes that over chooses the image's files and config, as the archive
  # could anyway. It has no folder at all.

  name @0 :Text;
  # Chooses among several images in one archive.

  architecture @1 :Text;
  # The guest's, as Go and OCI name it.
}

struct ImageConfig $Go.name("ImageConfigMsg") {
  # Empty for a plain root file system.

  entrypoint @0 :List(Text);
  command @1 :List(Text);
  env @2 :List(Text);
  user @3 :Text;
  workdir @4 :Text;
  stopSignal @5 :Text;

  shell @6 :List(Text);
  onBuild @7 :List(Text);
  # These two matter to an image that is built on this one.

  devContainer @8 :Text;
  # The label devcontainer.metadata.
}

struct Undo $Go.name("UndoMsg") {
  # For an fsd that serves no guest, and takes one share back to a checkpoint.
  # It has the jail and the descriptors of an fsd with that one share. It
  # answers with a Change for each path that it would restore, or has restored,
  # and with a problem for each that it leaves.

  to @0 :UInt32;

  as @1 :UInt32;
  # The checkpoint that is to record the undo. With zero, nothing is changed.

  protect @2 :List(Text);
  unprotect @3 :List(Text);
  layerBytes @4 :Int64;

  onlyLists @5 :Bool;
  # The answers are ChangedFiles instead, and nothing is changed.
}

struct ChangedFiles $Go.name("ChangedFilesMsg") {
  # Some of the files that the guest has left otherwise than it found them,
  # whatever the host has done since. Folders are left out.

  added @0 :List(Text);
  modified @1 :List(Text);
  deleted @2 :List(Text);
}
