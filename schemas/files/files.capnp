@0xc5751c694ae98698;

using Go = import "/go.capnp";
$Go.package("files");
$Go.import("quoll/schemas/files");

# The wire between fsd and the FUSE server in the guest.
#
# The guest holds one end, and fsd the other. Whoever has the guest's end can
# read this VM's shares and change the writable ones, within their rules, and
# nothing else. Whoever takes over fsd gains those shares without the rules:
# hidden and protected files too. It can still write no read-only share.
#
# Assume that the guest speaks it by hand. It cannot say a path: only a node
# that fsd has handed out, and a single name in it. fsd refuses a name that is
# empty, "." or "..", or that holds a slash or NUL, and never follows a link.
#
# fsd speaks first, with a Hello. It then takes one Request at a time and
# answers it before reading the next, so the guest can queue nothing in it.
# Between answers it may send a Reply with id 0, which has only Notices.
# No message may exceed 144 KiB.
#
# Where the wire is a serial port, bulk data goes through the window instead: a
# small file in memory that the guest has as a disk, and that fsd reads and
# writes. It is cut into slots, which the guest allots. fsd copies a slot out
# before it checks the bytes, and never maps the window.

struct Hello {
  epoch @0 :UInt32;
  # Different for each fsd. It is the upper half of every handle, and of every
  # node but the roots, so what an earlier fsd handed out is simply stale.

  mark @1 :UInt64;
  # Random, and the same for each fsd until the VM stops. On a serial port a
  # guest can miss fsd's end, even in mid-reply. By this it tells the next
  # Hello from any file's bytes.
}

struct Request {
  id @0 :UInt32;

  epoch @36 :UInt32;
  # If set, any other fsd answers ESTALE. A guest that has missed a restart
  # may count on locks that have ended, and the roots' numbers do not say so.

  node @1 :UInt64;
  # What the request is about: with `name`, the folder that holds it.

  name @2 :Data;

  handle @3 :UInt64;
  # An open file or folder, for the requests from `read` on.

  revalidate @30 :Bool;
  # With `open` or `lock`: asks whether what the guest has cached of the file
  # is stale. If the Reply says so, the guest must drop it. Such an `open`
  # fails with ESTALE if the host has lately moved the file, unless the same
  # thread has just looked it up or been told so.

  thread @37 :UInt32;
  # With `lookup` or `open`: the guest's thread that waits for the answer.

  mayHold @38 :Bool;
  # A change that the host must not get unasked waits in the share's layer.
  # Without this, it fails with EPERM.

  quiet @39 :Bool;
  # No Reply is wanted.

  slot @40 :UInt8;
  # With `read`, `write` or `append`: the slot of the window, counted from 1,
  # that takes the place of `data`.

  slotBytes @41 :UInt32;
  # How much of that slot is to be written.

  withFound @47 :UInt8;
  # With a `list` of the first entries: if they are all, and at most so many,
  # the Reply has `found` too, with an item for each.

  union {
    lookup @4 :Void;
    # This and the four that follow answer with a node, and count one
    # reference to it.

    create :group {
      # Opens the file too.
      mode @5 :UInt16;
      access @6 :Access;
      exclusive @7 :Bool;
      truncate @8 :Bool;
    }

    makeFolder @9 :UInt16;
    # The mode.

    symlink @10 :Data;
    # The link's text, which fsd stores and never interprets.

    link @11 :UInt64;
    # The node to give another name, in the same share.

    createUnnamed @42 :UInt16;
    # The mode of a file that has no name until `link` gives it one. It is
    # opened for reading and writing.

    lookupAll @43 :List(Data);
    # Answers with `found`. It takes at most 128 names.

    forget @12 :UInt64;
    # Drops this many references. Not answered.

    remove @13 :Void;
    removeFolder @14 :Void;

    rename :group {
      folder @15 :UInt64;
      name @16 :Data;
      how @17 :Rename;
    }

    getAttr @18 :Void;
    setAttr @19 :Change;
    readLink @20 :Void;
    space @21 :Void;

    open @22 :Access;
    # Regular files and folders only. If a small file is opened for reading and
    # the guest has none of it, the Reply's `data` may have all of it.

    read :group {
      offset @23 :UInt64;
      size @24 :UInt32;
      # At most 128 KiB, or with a slot 1 MiB.
    }

    write :group {
      offset @25 :UInt64;
      data @26 :Data;
    }

    list @27 :Bool;
    # The next entries, or if set the first ones. The folder's attributes come
    # too. With no handle it opens `node`, and the Reply has a handle unless it
    # is the last.

    allocate :group {
      offset @44 :UInt64;
      length @45 :UInt64;

      mode @46 :UInt32;
      # As Linux's fallocate takes it.
    }

    sync @28 :Void;
    close @29 :Void;

    append :group {
      # One write with O_APPEND.
      data @31 :Data;

      since @32 :UInt64;
      # A size that the file has had. If it is shorter now, nothing is written
      # and the Reply has its size. So the data never lands before this offset.

      repeated @33 :Bool;
      # An fsd has died with this request. It fails with EIO unless the file
      # shows that none of the data was written.
    }

    lock @34 :Lock;
    # Only in a share whose root says `sharesLocks`. It never waits: a conflict
    # is EAGAIN. The lock is the handle's, and ends with it or with fsd. The
    # Reply comes after the Notices of all that the last holder changed.

    testLock @35 :Lock;
    # Answers with a byte-range lock that stands in the way, if one does.
  }
}

struct Lock {
  type @0 :LockType;
  start @1 :UInt64;

  end @2 :UInt64;
  # The last byte, and at most 2^63 - 1.

  flock @3 :Bool;
  # It is flock(2)'s, on the whole file, and not fcntl(2)'s.
}

enum LockType {
  unlocked @0;
  shared @1;
  exclusive @2;
}

enum Access {
  read @0;
  write @1;
  readWrite @2;
}

enum Rename {
  replace @0;
  keep @1;
  exchange @2;
}

struct Change {
  # There is no owner to change: every file is the host user's.

  hasMode @0 :Bool;
  mode @1 :UInt16;
  # Here and wherever a mode is given, setuid and setgid are dropped.

  hasSize @2 :Bool;
  size @3 :UInt64;
  hasAtime @4 :Bool;
  atime @5 :Int64;
  hasMtime @6 :Bool;
  mtime @7 :Int64;
}

struct Reply {
  id @0 :UInt32;

  errno @1 :UInt16;
  # In Linux's numbering on every host. If it is not zero, the rest is unset.

  node @2 :UInt64;
  handle @3 :UInt64;
  attr @4 :Attr;
  data @5 :Data;

  written @6 :UInt32;
  # To the file, or after a `read` to the slot.

  entries @7 :List(Entry);
  space @8 :Space;
  notices @9 :List(Notice);
  last @10 :Bool;
  # No more entries follow these. After `makeFolder`: the folder was empty once
  # it was being watched.

  stale @11 :Bool;
  # See Request's `revalidate`.

  size @12 :UInt64;
  # The file's, after an `open` or an `append`. Others may have added to it.

  lock @13 :Lock;

  sharesLocks @14 :Bool;
  # After `getAttr`: locks in this share are the host's too.

  folderAttr @15 :Attr;
  # After a change to a name: the attributes of the folder that it was in.

  found @16 :List(Found);

  mayDefer @17 :Bool;
  # After a `write`: the share's changes go to a layer, which has room for
  # megabytes more. So the guest may put off its next small writes.
}

struct Found {
  # What one name leads to. It counts a reference, unless the node is zero.

  node @0 :UInt64;
  attr @1 :Attr;
}

struct Notice {
  # Something that the host has changed.

  what @0 :What;
  folder @1 :UInt64;

  name @2 :Data;
  # Empty for the folder itself.

  node @3 :UInt64;
  # What has that name now, if the guest knows it. No reference is counted.

  mode @4 :UInt32;
}

enum What {
  everything @0;
  # Changes have been missed, so nothing that is cached can be trusted.

  made @1;
  replaced @2;
  removed @3;
  written @4;
  attributes @5;
}

struct Attr {
  inode @0 :UInt64;
  mode @1 :UInt32;
  links @2 :UInt32;
  size @3 :UInt64;
  blocks @4 :UInt64;

  # Nanoseconds since 1970, as in Change.
  atime @5 :Int64;
  mtime @6 :Int64;
  ctime @7 :Int64;

  watched @8 :Bool;
  # If the host changes the file or its name, a Notice will say so.
}

struct Entry {
  name @0 :Data;
  inode @1 :UInt64;
  mode @2 :UInt32;
}

struct Space {
  blockSize @0 :UInt32;
  blocks @1 :UInt64;
  blocksFree @2 :UInt64;
  files @3 :UInt64;
  filesFree @4 :UInt64;
}
