// Package inotify reports the changes that are made in the host's directories. It works only on Linux. An event is a
// hint and no more: by the time it is read, the name may lead to another file.
package inotify

import "quoll/schemas/files"

// An Event is the kernel's report of a change to a name in a watched directory.
type Event struct {
	Watch int

	// Name is empty for the directory itself.
	Name string

	// What is files.What_everything if the kernel has lost events.
	What files.What

	// Kind is tree.Dir or tree.File.
	Kind uint32

	// Ended says that the watch has gone with its directory.
	Ended bool
}

// Overflow is the Watch of an Event which says that others have been lost.
const Overflow = -1
