package tenancy

import "flag"

// RoleFlag declares the hub agent's flag for the default role. Previews parse its arguments with it.
func RoleFlag(flags *flag.FlagSet, role *string) {
	flags.StringVar(role, "tenant-role", "admin", "The ClusterRole that bounds a ResourcePlacement which names no ServiceAccount.")
}
