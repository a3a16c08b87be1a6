package main

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/fsdjob"
)

const bareKernel = "\x7fELF Linux version 6.1 (test)"

// encodeFiles returns what the command sends for files, given as a name and then the contents of each.
func encodeFiles(t testing.TB, namesAndContents ...string) []byte {
	var stream []byte
	for i := 0; i < len(namesAndContents); i += 2 {
		name, contents := namesAndContents[i], namesAndContents[i+1]
		header, err := fsdjob.FileCodec.Marshal(fsdjob.File{Name: name, Size: int64(len(contents))})
		require.NoError(t, err)
		stream = append(stream, header...)
		stream = append(stream, contents...)
	}
	return stream
}

func unpackKernelFrom(input []byte, maxInput int) error {
	stream := struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(input), io.Discard}
	return unpackKernel(stream, int64(maxInput))
}

func TestAKernelAndItsModulesAreBoundedTogether(t *testing.T) {
	input := encodeFiles(t, "kernel", bareKernel, "module", "text", "", "")
	size := len("kernel" + bareKernel + "module" + "text")
	assert.NoError(t, unpackKernelFrom(input, size))
	assert.ErrorContains(t, unpackKernelFrom(input, size-1), "take over")

	negative, err := fsdjob.FileCodec.Marshal(fsdjob.File{Name: "kernel", Size: -1})
	require.NoError(t, err)
	assert.ErrorContains(t, unpackKernelFrom(negative, size), "take over")
}

// FuzzKernelRequest shows that no input to the kernel request makes the job panic.
func FuzzKernelRequest(f *testing.F) {
	f.Add(encodeFiles(f, "kernel", bareKernel, "", ""))
	builtIn := bareKernel + " virtio-mmio virtio_console virtio_blk virtio_net EXT4-fs overlayfs: fuseblk"
	f.Add(encodeFiles(f, "kernel", builtIn, "", ""))
	f.Add(encodeFiles(f, "kernel", builtIn, "modules/6.1/tun.ko", "\x7fELF", "", ""))
	f.Fuzz(func(_ *testing.T, input []byte) {
		_ = unpackKernelFrom(input, 1<<20) // Most inputs are refused.
	})
}
