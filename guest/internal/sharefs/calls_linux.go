package sharefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"quoll/guest/internal/fsdclient"
	"quoll/schemas/files"
)

// call makes a request about the node.
func (n *node) call(retry fsdclient.Retry, fill fsdclient.Fill) (files.Reply, syscall.Errno) {
	return n.share.client.Call(retry, func(r files.Request, epoch uint32) error {
		r.SetNode(n.idFor(epoch))
		return fill(r, epoch)
	})
}

// callName makes a request about a name in the directory.
func (n *node) callName(name string, retry fsdclient.Retry, fill fsdclient.Fill) (files.Reply, syscall.Errno) {
	if len(name) > syscall.NAME_MAX {
		return files.Reply{}, syscall.ENAMETOOLONG
	}
	return n.call(retry, func(r files.Request, epoch uint32) error {
		if err := r.SetName([]byte(name)); err != nil {
			return err
		}
		return fill(r, epoch)
	})
}

// callEntry is callName for a request that is answered with a node.
func (n *node) callEntry(
	ctx context.Context, name string, out *fuse.EntryOut, retry fsdclient.Retry, fill fsdclient.Fill,
) (*fs.Inode, files.Reply, syscall.Errno) {
	reply, errno := n.callName(name, retry, func(r files.Request, epoch uint32) error {
		r.SetThread(callerOf(ctx))
		return fill(r, epoch)
	})
	if errno != 0 {
		return nil, reply, errno
	}
	n.notePresent(name)
	cacheTime := n.share.convertAttr(attrOf(reply), &out.Attr)
	out.SetEntryTimeout(cacheTime)
	out.SetAttrTimeout(cacheTime)
	return n.bind(ctx, reply).EmbeddedInode(), reply, 0
}

// unlessLockLost makes a request for a change fail if its caller may be relying on a lock that has ended with an fsd.
func (n *node) unlessLockLost(ctx context.Context, fill fsdclient.Fill) fsdclient.Fill {
	return func(r files.Request, epoch uint32) error {
		if err := n.share.hostLocks.CheckThread(callerOf(ctx)); err != nil {
			return err
		}
		return fill(r, epoch)
	}
}

func fillLookup(r files.Request, _ uint32) error {
	r.SetLookup()
	return nil
}

func fillGetAttr(r files.Request, _ uint32) error {
	r.SetGetAttr()
	return nil
}

func attrOf(reply files.Reply) files.Attr {
	attr, _ := reply.Attr() // fsd is trusted.
	return attr
}

// callerOf returns the id of the thread that made a request, or zero if the kernel itself did.
func callerOf(ctx context.Context) uint32 {
	if caller, ok := fuse.FromContext(ctx); ok {
		return caller.Pid
	}
	return 0
}
