package kernels

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/store/imagestore"
	"quoll/internal/hint"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/kernel"
	"quoll/schemas/fsdjob"
)

var errNotNewer = errors.New("the kernel is not newer than the current one")

// validRelease matters because the job names the release, and the release names the directory of modules that it gets.
var validRelease = regexp.MustCompile(`^` + kernel.ReleasePattern + `$`)

// An unpacker runs the kernel request of fsdjob.capnp. The job gets no directory, only bytes on its wire.
type unpacker struct {
	worker boot.Worker
	disks  *imagestore.Batch

	// newerThan, if set, is a release that the kernel must be newer than. Otherwise the error is errNotNewer.
	newerThan string
}

// unpack stores the parts of the kernel at path, and returns a record of them for the caller to save.
func (u unpacker) unpack(ctx context.Context, path string) (imagestore.Kernel, error) {
	source, err := kernel.ReadSource(path)
	if err != nil {
		return imagestore.Kernel{}, err
	}
	var record imagestore.Kernel
	var exchangeErr error
	err = u.worker.Run(ctx, nil, nil, func(conn *net.UnixConn) error {
		record, exchangeErr = u.exchange(conn, source)
		if errors.Is(exchangeErr, io.EOF) || errors.Is(exchangeErr, io.ErrUnexpectedEOF) {
			return nil // The job has ended early, and its own error says why.
		}
		return exchangeErr
	})
	if err != nil {
		return imagestore.Kernel{}, err
	}
	return record, exchangeErr
}

func (u unpacker) exchange(stream io.ReadWriter, source kernel.Source) (imagestore.Kernel, error) {
	wire := link.NewWire(stream, jobwire.MaxMessage)
	sendFile := func(name string, contents []byte) error {
		if err := fsdjob.FileCodec.Send(wire, fsdjob.File{Name: name, Size: int64(len(contents))}); err != nil {
			return err
		}
		if len(contents) == 0 {
			return nil // Even an empty write fails if the job has already answered and ended.
		}
		_, err := stream.Write(contents)
		return err
	}
	if err := fsdjob.RequestCodec.Send(wire, fsdjob.Request{Which: fsdjob.RequestMsg_Which_kernel}); err != nil {
		return imagestore.Kernel{}, err
	}
	if err := sendFile("kernel", source.Data); err != nil {
		return imagestore.Kernel{}, err
	}
	found, err := fsdjob.KernelCodec.Receive(wire)
	if err != nil {
		return imagestore.Kernel{}, err
	}
	if err := u.check(found); err != nil {
		return imagestore.Kernel{}, err
	}
	if found.WantsModules {
		if err := source.EachModuleFile(found.Release, sendFile); err != nil {
			return imagestore.Kernel{}, err
		}
	}
	if err := sendFile("", nil); err != nil {
		return imagestore.Kernel{}, err
	}
	parts, err := fsdjob.KernelPartsCodec.Receive(wire)
	if err != nil {
		return imagestore.Kernel{}, err
	}
	return u.storeParts(found.Release, parts, stream)
}

func (u unpacker) check(found fsdjob.Kernel) error {
	if !validRelease.MatchString(found.Release) {
		return fmt.Errorf("%.200q is not a kernel's release", found.Release)
	}
	if u.newerThan != "" && !kernel.Newer(found.Release, u.newerThan) {
		return errNotNewer
	}
	if guests := u.worker.Install.GuestArchitecture(); found.Architecture != guests {
		return fmt.Errorf("it is for %.40s, and guests here are %s", found.Architecture, guests)
	}
	return nil
}

func (u unpacker) storeParts(release string, parts fsdjob.KernelParts, stream io.Reader) (imagestore.Kernel, error) {
	if parts.MissingDriver != "" {
		return imagestore.Kernel{}, hint.Wrap(fmt.Errorf("this kernel has no %.40s driver", parts.MissingDriver),
			"import its whole package, or a folder with boot/ and lib/modules/")
	}
	drivers, err := u.storePart(stream, parts.InitramfsSize)
	if err != nil {
		return imagestore.Kernel{}, err
	}
	modules, err := u.storePart(stream, parts.ModulesSize)
	if err != nil {
		return imagestore.Kernel{}, err
	}
	image, err := u.storePart(stream, parts.ImageSize)
	if err != nil {
		return imagestore.Kernel{}, err
	}
	return imagestore.Kernel{Release: release, Drivers: drivers, Modules: modules, Image: image}, nil
}

// storePart stores the next size bytes of the stream, and returns their digest.
func (u unpacker) storePart(stream io.Reader, size int64) (string, error) {
	if size <= 0 || size > kernel.MaxPackage {
		return "", fmt.Errorf("it unpacks to a file of %d bytes", size)
	}
	disk, err := u.disks.Add(func(file *os.File) error {
		_, err := io.CopyN(file, stream, size)
		return err
	})
	return disk.Digest, err
}
