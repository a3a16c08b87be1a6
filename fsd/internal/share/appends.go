package share

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"

	"quoll/fsd/internal/tree"
	"quoll/fsd/internal/vfs"
	"quoll/schemas/files"
)

// maxAppendSearch bounds how much of a file is searched for an append that an earlier fsd may have made. Past it, the
// append fails with EIO.
const maxAppendSearch = 4 << 20

// append leaves the offset to the host's kernel, so no other writer's bytes are overwritten.
func (s *Server) append(h *vfs.Handle, whole files.Request, reply files.Reply) error {
	request := whole.Append()
	data, err := s.dataOf(whole, request.Data)
	if err != nil {
		return err
	}
	stat, err := tree.Fstat(h.FD)
	if err != nil {
		return err
	}
	size := uint64(stat.Size)
	if request.Repeated() {
		if err := checkNotAppended(h, data, request.Since(), size); err != nil {
			return err
		}
	} else if size < request.Since() {
		reply.SetSize(size)
		return nil
	}
	const appending = true
	s.beforeWrite(h.Node)
	written, err := s.fs.Write(h, size, data, appending)
	if err != nil {
		return err
	}
	reply.SetWritten(uint32(written))
	reply.SetSize(size + uint64(written))
	return nil
}

// checkNotAppended fails with EIO unless it is sure that the file has gained none of data since it had that size.
// Finding the bytes proves nothing, since another writer may have appended the same.
func checkNotAppended(h *vfs.Handle, data []byte, since, size uint64) error {
	if size < since || size-since > maxAppendSearch {
		return unix.EIO
	}
	gained := make([]byte, size-since)
	if n, err := unix.Pread(h.FD, gained, int64(since)); err != nil || n < len(gained) {
		return unix.EIO
	}
	if mayHold(gained, since, data, os.Getpagesize()) {
		return unix.EIO
	}
	return nil
}

// mayHold reports whether text, which is at that offset in its file, has data or what a killed write leaves of it.
// The kernel stops such a write only at the end of a page.
func mayHold(text []byte, offset uint64, data []byte, pageSize int) bool {
	if bytes.Contains(text, data) {
		return true
	}
	for end := pageSize - int(offset%uint64(pageSize)); end <= len(text); end += pageSize {
		for length := 1; length <= min(end, pageSize, len(data)); length++ {
			if bytes.Equal(text[end-length:end], data[:length]) {
				return true
			}
		}
	}
	return false
}
