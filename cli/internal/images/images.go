// Package images imports and pulls images into the store. It distrusts them, so it only carries their bytes to a
// jailed one-shot fsd, and opens no layer itself.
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
	"quoll/cli/internal/store/imagestore"
	"quoll/internal/hint"
	"quoll/internal/readfile"
)

// ErrNoImage means that no stored image has that name.
var ErrNoImage = errors.New("there is no image named")

// Find returns a stored image. It takes any of Docker's spellings of a name, so that node is node:latest.
func Find(home *store.Home, typed string) (imagestore.Image, error) {
	image, err := home.Image(typed)
	if !errors.Is(err, os.ErrNotExist) {
		return image, err
	}
	if full := fullName(typed); full != "" {
		all, _ := home.Images() // An image that cannot be read is found by its exact name, and then says why.
		for _, image := range all {
			if full == fullName(image.Name) || full == image.Pulled {
				return image, nil
			}
		}
	}
	return image, fmt.Errorf("%w %s", ErrNoImage, typed)
}

// fullName returns a name with its registry and tag spelled out, or "" if it is no valid reference.
func fullName(text string) string {
	ref, err := name.ParseReference(text)
	if err != nil {
		return ""
	}
	return ref.Name()
}

// CheckName refuses a name that a stored image cannot have.
func CheckName(imageName string) error {
	if imageName == config.BaseImage {
		return errors.New("base is the built-in image; choose another name")
	}
	return config.CheckImageName(imageName)
}

// Importer adds images to the store. Worker runs the job that converts each to a disk.
type Importer struct {
	Home   *store.Home
	Worker boot.Worker
}

// Import makes an image of a tarball, of the directory of an OCI layout, or of stdin if path is "-".
func (m Importer) Import(ctx context.Context, path, imageName string) error {
	archive := os.Stdin
	if path != "-" {
		file, err := readfile.OpenFileOrPipe(path)
		if err != nil {
			return cmp.Or(errors.Unwrap(err), err) // The caller's message names the path already.
		}
		defer file.Close()
		archive = file
	}
	image := imagestore.Image{Name: imageName}
	if info, err := archive.Stat(); err == nil && info.IsDir() {
		return m.importLayout(ctx, image, path)
	}
	return m.convert(ctx, image, archive, func() error { return nil })
}

func (m Importer) importLayout(ctx context.Context, image imagestore.Image, dir string) error {
	if _, err := os.Stat(filepath.Join(dir, "oci-layout")); err != nil {
		return hint.Wrapf(errors.New("it is a folder, and no OCI layout"),
			"for a root file system, run `tar -C %s -c . | quoll image import - %s`", dir, image.Name)
	}
	return m.Stream(ctx, image, func(_ context.Context, out io.Writer) error {
		archive := tar.NewWriter(out)
		if err := archive.AddFS(os.DirFS(dir)); err != nil {
			return err
		}
		return archive.Close()
	})
}

// Stream makes an image of the archive that write produces. An image that has a config already keeps it.
func (m Importer) Stream(
	ctx context.Context, image imagestore.Image, write func(context.Context, io.Writer) error,
) error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	writeCtx, cancel := context.WithCancel(ctx)
	written := make(chan error, 1)
	go func() {
		written <- write(writeCtx, writer)
		_ = writer.Close() // A pipe has nothing to flush.
	}()
	stopWriter := sync.OnceValue(func() error {
		_ = reader.Close() // It was only read.
		cancel()
		err := <-written
		// To the writer, a job that fails is a closed pipe. The job's own error says more.
		if errors.Is(err, syscall.EPIPE) || errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	})
	err = m.convert(ctx, image, reader, stopWriter)
	_ = stopWriter() // Either convert has returned this error, or it failed before the job began.
	return err
}

// convert has the job make a disk of an archive, and stores the image. To the job, a writer that fails is only an
// archive that ends, so convert then calls checkWriter, and stores nothing if that fails.
func (m Importer) convert(
	ctx context.Context, image imagestore.Image, archive *os.File, checkWriter func() error,
) error {
	if err := CheckName(image.Name); err != nil {
		return err
	}
	disks := m.Home.NewBatch()
	defer disks.Close()
	disk, err := disks.Add(func(file *os.File) error {
		found, _, jobErr := m.Worker.MakeImage(ctx, image.Name, archive, file)
		if err := checkWriter(); err != nil {
			return err
		}
		if imageConfig := imagestore.Config(found); !imageConfig.IsZero() && image.Config.IsZero() {
			image.Config = imageConfig
		}
		return jobErr
	})
	if err != nil {
		return err
	}
	image.Disk = disk
	// A pulled image is replaced under any spelling of its name. One that cannot be fetched again needs the exact name.
	old, err := Find(m.Home, image.Name)
	if err == nil && old.Pulled != "" && fullName(old.Name) == fullName(image.Name) {
		image.Name = old.Name
	}
	return disks.SaveImage(image)
}
