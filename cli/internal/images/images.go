// Package images brings images into the store. It carries their bytes to a jailed one-shot fsd, and opens no layer itself.
package images

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/store"
	"quoll/internal/readfile"
)

// ErrNoImage means that no stored image has that name.
var ErrNoImage = errors.New("there is no image named")

// Find takes any of Docker's spellings of a name, so that node is node:latest.
func Find(home *store.Home, typed string) (store.Image, error) {
	image, err := home.Image(typed)
	if !errors.Is(err, os.ErrNotExist) {
		return image, err
	}
	all, _ := home.Images() // One that cannot be read is found by its exact name, and says why.
	for _, image := range all {
		if full := fullName(typed); full != "" && (full == fullName(image.Name) || full == image.Pulled) {
			return image, nil
		}
	}
	return image, fmt.Errorf("%w %s", ErrNoImage, typed)
}

func fullName(text string) string {
	if ref, err := name.ParseReference(text); err == nil {
		return ref.Name()
	}
	return ""
}

// CheckName refuses what a stored image cannot be called.
func CheckName(name string) error {
	if name == config.BaseImage {
		return errors.New("base is the built-in image; choose another name")
	}
	return config.CheckImageName(name)
}

// A Maker adds images.
type Maker struct {
	Home   *store.Home
	Worker boot.Worker
}

// Import takes a tarball, an OCI layout's folder, or "-" for stdin.
func (m Maker) Import(ctx context.Context, path, name string) (err error) {
	image, archive := store.Image{Name: name}, os.Stdin
	if path != "-" {
		if archive, err = readfile.OpenFileOrPipe(path); err != nil {
			return cmp.Or(errors.Unwrap(err), err)
		}
		defer archive.Close()
	}
	if info, err := archive.Stat(); err != nil || !info.IsDir() {
		return m.convert(ctx, image, archive, func() error { return nil })
	} else if _, err := os.Stat(filepath.Join(path, "oci-layout")); err != nil {
		return fmt.Errorf("it is a folder, and no OCI layout\nhint: for a root file system, run `tar -C %s -c . | quoll image import - %s`", path, name)
	}
	return m.Stream(ctx, image, func(_ context.Context, to io.Writer) error {
		out := tar.NewWriter(to)
		return cmp.Or(out.AddFS(os.DirFS(path)), out.Close())
	})
}

// Stream makes an image of the archive that write yields. If that is a plain root file system, the image keeps the config that it has.
func (m Maker) Stream(ctx context.Context, image store.Image, write func(context.Context, io.Writer) error) error {
	archive, sink, err := os.Pipe()
	if err != nil {
		return err
	}
	writing, cancel := context.WithCancel(ctx)
	written := make(chan error, 1)
	go func() {
		written <- write(writing, sink)
		_ = sink.Close()
	}()
	finish := sync.OnceValue(func() error {
		_ = archive.Close()
		cancel()
		// To the job, a writer that fails is an archive that ends. To the writer, a job that fails is a closed pipe.
		if err := <-written; !errors.Is(err, syscall.EPIPE) && !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	})
	defer func() { _ = finish() }() // convert has returned its result.
	return m.convert(ctx, image, archive, finish)
}

// convert stores nothing unless finish, which it calls once the job has ended, says that the archive was whole.
func (m Maker) convert(ctx context.Context, image store.Image, archive *os.File, finish func() error) (err error) {
	if err := CheckName(image.Name); err != nil {
		return err
	}
	disks := m.Home.Disks()
	defer disks.Close()
	image.Disk, err = disks.Add(func(disk *os.File) error {
		config, _, err := m.Worker.MakeImage(ctx, image.Name, archive, disk)
		if found := store.ImageConfig(config); !found.IsZero() && image.Config.IsZero() {
			image.Config = found
		}
		return cmp.Or(finish(), err)
	})
	if err != nil {
		return err
	}
	if old, err := Find(m.Home, image.Name); err == nil && old.Pulled != "" && fullName(old.Name) == fullName(image.Name) {
		image.Name = old.Name // One that cannot be fetched again is replaced only under its exact name.
	}
	return disks.SaveImage(image)
}
