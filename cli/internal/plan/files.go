package plan

import (
	"io/fs"

	"quoll/schemas/settings"
)

// A File is a descriptor that one of a VM's programs inherits.
type File struct {
	// Role is the program's.
	Role string

	// Name is the descriptor's name in that program's jail policy, which ties the access to it.
	Name string

	Source Source

	// Index says which of the settings' volumes, tools or shares is meant.
	Index int

	// ModeUnderRoot, unless it is zero, is the mode that the file needs if Quoll runs as root. The hypervisor then
	// runs as nobody. The directories of these files are private.
	ModeUnderRoot fs.FileMode
}

// A Source says what a File is to be opened from.
type Source int

// The sources of a VM's files.
const (
	Kernel Source = iota
	Initramfs
	Modules
	Image
	Disk
	Volume
	Tool
	TemplateState
	TemplateRAM
	TemplateDisk
	ShareDir
	ShareLayer
	ShareHistory

	// Window is one small file in memory, which the hypervisor and fsd both get.
	Window
)

// hypervisorFiles returns the files of the role that runs the guest.
func (vm VM) hypervisorFiles(role string) []File {
	files := []File{{Name: "kernel", Source: Kernel}, {Name: "initramfs", Source: Initramfs}}
	if vm.Template == settings.Template_save {
		if vm.SharedRAM {
			files = append(files, File{Name: "draft-ram", Source: TemplateRAM})
		}
		if vm.WithRoot {
			files = append(files, File{Name: "image", Source: Image}, File{Name: "disk", Source: TemplateDisk})
		}
	} else {
		files = append(files, vm.disks()...)
	}
	if vm.hasWindow() {
		files = append(files, File{Name: "window", Source: Window})
	}
	if vm.Template == settings.Template_restore {
		files = append(files, File{Name: "template", Source: TemplateState})
		if vm.SharedRAM {
			files = append(files, File{Name: "template-ram", Source: TemplateRAM})
		}
	}
	for i := range files {
		files[i].Role = role
	}
	return files
}

// hasWindow reports whether the guest has the disk through which its shares' bulk data passes.
func (vm VM) hasWindow() bool {
	hypervisor := vm.Spec.ChosenHypervisor()
	return hypervisor != settings.CloudHypervisor && hypervisor != settings.VZ && vm.Template != settings.Template_save
}

func (vm VM) disks() []File {
	// These hypervisors open each disk again, with the access that their policy gives to the descriptor's name.
	hypervisor := vm.Spec.ChosenHypervisor()
	reopens := hypervisor == settings.CloudHypervisor || hypervisor == settings.VZ
	var writableMode fs.FileMode
	if reopens {
		writableMode = 0o606
	}
	files := []File{
		{Name: "modules", Source: Modules},
		{Name: "image", Source: Image},
		{Name: "disk", Source: Disk, ModeUnderRoot: writableMode},
	}
	for i, volume := range vm.Spec.Volumes {
		if volume.ReadOnly && reopens {
			files = append(files, File{Name: "volume-ro", Source: Volume, Index: i, ModeUnderRoot: 0o604})
		} else {
			files = append(files, File{Name: "volume", Source: Volume, Index: i, ModeUnderRoot: writableMode})
		}
	}
	// To the hypervisor, a tool is one more read-only volume.
	name := "volume"
	if reopens {
		name = "volume-ro"
	}
	for i := range vm.Spec.Tools {
		files = append(files, File{Name: name, Source: Tool, Index: i})
	}
	return files
}
