package caller

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// OwnerOf returns the user and group that made a request.
func OwnerOf(ctx context.Context) fuse.Owner {
	if request, ok := ctx.(*fuse.Context); ok {
		return request.Owner
	}
	return fuse.Owner{}
}

// ThreadOf returns the id of the thread that made a request, or zero if the kernel itself did.
func ThreadOf(ctx context.Context) uint32 {
	if request, ok := ctx.(*fuse.Context); ok {
		return request.Pid
	}
	return 0
}
