// Package kernel turns a distribution's kernel package into what a VM boots.
package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

// drivers are what the guest needs before it has a root, unless they are built in.
var drivers = []string{"virtio_mmio", "virtio_console", "virtio_blk", "virtio_net", "ext4", "overlay", "fuse"}

// A Kernel is a bootable image and the modules that the guest loads.
type Kernel struct {
	Release string
	Image   []byte
	modules []module // each after those that it needs
}

type module struct {
	name string
	data []byte
}

// Read takes the kernel from the unpacked files of its package.
func Read(root fs.FS) (*Kernel, error) {
	images, _ := fs.Glob(root, "boot/vmlinuz-*")
	if len(images) != 1 {
		return nil, fmt.Errorf("expected one boot/vmlinuz-*, found %d", len(images))
	}
	packed, err := fs.ReadFile(root, images[0])
	if err != nil {
		return nil, err
	}
	k := &Kernel{Release: strings.TrimPrefix(images[0], "boot/vmlinuz-")}
	if k.Image, err = unpackImage(packed); err != nil {
		return nil, fmt.Errorf("%s: %w", images[0], err)
	}
	index, err := indexModules(root)
	if err != nil {
		return nil, err
	}
	for _, name := range drivers {
		if err := k.add(root, index, name); err != nil {
			return nil, err
		}
	}
	return k, nil
}

// unpackImage returns the ELF kernel inside an x86 bzImage, which spares the guest unpacking it.
func unpackImage(image []byte) ([]byte, error) {
	if len(image) < 0x250 || string(image[0x202:0x206]) != "HdrS" {
		return nil, errors.New("not an x86 bzImage; this release runs x86-64 guests only")
	}
	start := (int(image[0x1f1])+1)*512 + int(binary.LittleEndian.Uint32(image[0x248:]))
	end := start + int(binary.LittleEndian.Uint32(image[0x24c:]))
	if end > len(image) || end-start < 8 {
		return nil, errors.New("the file is cut short")
	}
	// The payload's last four bytes are its unpacked size.
	reader, err := decompress(image[start:end])
	if err != nil {
		return nil, err
	}
	kernel := make([]byte, binary.LittleEndian.Uint32(image[end-4:]))
	_, err = io.ReadFull(reader, kernel)
	return kernel, err
}

func decompress(data []byte) (io.Reader, error) {
	reader := bytes.NewReader(data)
	switch {
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		return zstd.NewReader(reader, zstd.WithDecoderConcurrency(1))
	case bytes.HasPrefix(data, []byte("\xfd7zXZ")):
		return xz.NewReader(reader)
	case bytes.HasPrefix(data, []byte("\x1f\x8b")):
		return gzip.NewReader(reader)
	case bytes.HasPrefix(data, []byte(elf.ELFMAG)):
		return reader, nil
	}
	return nil, errors.New("it is not compressed with zstd, xz or gzip")
}

// indexModules maps each module's name to its file, or to "" if it is built in.
func indexModules(root fs.FS) (map[string]string, error) {
	index := map[string]string{}
	name := func(file string) string {
		base, _, _ := strings.Cut(path.Base(file), ".ko")
		return strings.ReplaceAll(base, "-", "_")
	}
	err := fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "modules.builtin" {
			var list []byte
			list, err = fs.ReadFile(root, file)
			for builtIn := range strings.FieldsSeq(string(list)) {
				index[name(builtIn)] = ""
			}
		} else if err == nil && strings.Contains(entry.Name(), ".ko") {
			index[name(file)] = file
		}
		return err
	})
	return index, err
}

func (k *Kernel) add(root fs.FS, index map[string]string, name string) error {
	file, known := index[name]
	if !known {
		return fmt.Errorf("this kernel has no %s driver", name)
	}
	if file == "" || slices.ContainsFunc(k.modules, func(m module) bool { return m.name == name }) {
		return nil
	}
	data, needs, err := readModule(root, file)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for _, need := range needs {
		if err := k.add(root, index, strings.ReplaceAll(need, "-", "_")); err != nil {
			return err
		}
	}
	k.modules = append(k.modules, module{name, data})
	return nil
}

func readModule(root fs.FS, file string) (data []byte, needs []string, err error) {
	if data, err = fs.ReadFile(root, file); err != nil {
		return nil, nil, err
	}
	reader, err := decompress(data)
	if err != nil {
		return nil, nil, err
	}
	if data, err = io.ReadAll(reader); err != nil {
		return nil, nil, err
	}
	object, err := elf.NewFile(bytes.NewReader(data))
	if err != nil || object.Section(".modinfo") == nil {
		return nil, nil, errors.Join(err, errors.New("not a kernel module"))
	}
	info, err := object.Section(".modinfo").Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok && list != "" {
			needs = strings.Split(list, ",")
		}
	}
	return data, needs, err
}

// Initramfs returns an archive of the guest program, as /init, and the modules.
func (k *Kernel) Initramfs(guest []byte) ([]byte, error) {
	var out bytes.Buffer
	archive := cpio.NewWriter(&out)
	var errs []error
	add := func(name string, mode cpio.FileMode, data []byte) {
		err := archive.WriteHeader(&cpio.Header{Name: name, Mode: mode, Size: int64(len(data))})
		if err == nil {
			_, err = archive.Write(data)
		}
		errs = append(errs, err)
	}
	add("init", cpio.TypeReg|0o755, guest)
	add("modules", cpio.TypeDir|0o755, nil)
	for i, m := range k.modules {
		add(fmt.Sprintf("modules/%02d-%s.ko", i, m.name), cpio.TypeReg|0o644, m.data)
	}
	err := errors.Join(append(errs, archive.Close())...)
	return out.Bytes(), err
}
