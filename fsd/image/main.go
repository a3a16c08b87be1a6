// Command image is the one-shot fsd that turns an archive into a disk. The archive is a root file
// system, an OCI layout or what `docker save` writes. It may be hostile. None of it becomes a file
// of the host's: its contents go end to end into one spool, and its names into a tree in memory.
package main

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/logs"
	"quoll/schemas/fsdjob"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	wire := link.NewWire(link.InheritedFile("command"), jobwire.MaxMessage)
	request, err := fsdjob.ImageRequestCodec.Receive(wire)
	if err != nil {
		return err
	}
	archive := link.InheritedFile("archive")
	config, err := convert(request, archive, link.InheritedFile("spool"), link.InheritedFile("disk"))
	if err != nil {
		return err
	}
	return fsdjob.ImageConfigCodec.Send(wire, config)
}

// convert writes an archive's root file system to an ext4 disk. The config is empty unless the archive is an image.
func convert(request fsdjob.ImageRequest, archive io.Reader, spoolFile, disk *os.File) (fsdjob.ImageConfig, error) {
	s := newSpool(spoolFile)
	entries, _, err := s.read(archive)
	if err != nil {
		return fsdjob.ImageConfig{}, err
	}
	root := newDir()
	if err := root.add(entries); err != nil {
		return fsdjob.ImageConfig{}, err
	}
	var config fsdjob.ImageConfig
	switch {
	case isRootFileSystem(root):
	case root.children["oci-layout"] != nil || root.children["manifest.json"] != nil:
		root, config, err = layout{spool: s, files: root, request: request}.flatten()
		if err != nil {
			return fsdjob.ImageConfig{}, err
		}
	case len(root.children) == 0:
		return fsdjob.ImageConfig{}, errors.New("it is empty")
	default:
		return fsdjob.ImageConfig{}, errors.New("it has no bin, sbin, usr or etc at its top; " +
			"pack the root's contents, as in `tar -C ROOT -cf FILE .`")
	}
	return config, writeDisk(root, s, disk)
}

func isRootFileSystem(root *node) bool {
	has := func(name string) bool { return root.children[name] != nil }
	return slices.ContainsFunc([]string{"bin", "usr", "sbin", "etc"}, has)
}

func writeDisk(root *node, s *spool, disk *os.File) error {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(root.writeTar(tar.NewWriter(writer), s)) }()
	if err := tar2ext4.Convert(reader, disk, tar2ext4.MaximumDiskSize(2*maxBytes)); err != nil {
		return err
	}
	// The converter stops at the archive's end marker, and the writer's error comes after that.
	_, err := io.Copy(io.Discard, reader)
	return err
}
