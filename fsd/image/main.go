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
	"quoll/schemas/job"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	wire := link.NewWire(link.InheritedFile("command"), jobwire.MaxMessage)
	request, err := job.ImageRequestCodec.Receive(wire)
	if err != nil {
		return err
	}
	config, err := convert(request, link.InheritedFile("archive"), link.InheritedFile("spool"), link.InheritedFile("disk"))
	if err != nil {
		return err
	}
	return job.ImageConfigCodec.Send(wire, config)
}

func convert(request job.ImageRequest, archive io.Reader, spoolFile *os.File, disk io.ReadWriteSeeker) (config job.ImageConfig, _ error) {
	s := newSpool(spoolFile)
	entries, _, err := s.read(archive)
	if err != nil {
		return config, err
	}
	root := newFolder()
	if err := root.add(entries); err != nil {
		return config, err
	}
	if isLayered(root) {
		root, config, err = layout{s, root, request}.flatten()
	} else {
		err = judge(root)
	}
	if err != nil {
		return config, err
	}
	flat, sink := io.Pipe()
	defer flat.Close()
	go func() { sink.CloseWithError(root.pack(tar.NewWriter(sink), s)) }()
	if err := tar2ext4.Convert(flat, disk, tar2ext4.MaximumDiskSize(2*maxBytes)); err != nil {
		return config, err
	}
	_, err = io.Copy(io.Discard, flat)
	return config, err
}

func isSystem(root *node) bool {
	return slices.ContainsFunc([]string{"bin", "usr", "sbin", "etc"}, func(name string) bool { return root.children[name] != nil })
}

func isLayered(root *node) bool {
	return !isSystem(root) && (root.children["oci-layout"] != nil || root.children["manifest.json"] != nil)
}

// judge refuses what is no root file system.
func judge(root *node) error {
	switch {
	case isSystem(root):
		return nil
	case len(root.children) == 0:
		return errors.New("it is empty")
	}
	return errors.New("it has no bin, sbin, usr or etc at its top; pack the root's contents, as in `tar -C ROOT -cf FILE .`")
}
