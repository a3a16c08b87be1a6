// Package settings has the messages of settings.capnp, which explains their fields, as plain structs.
package settings
