package resolve

// These bound the memory and the time that one spec can take. docs/recipes.md states them.
const (
	// MaxObjects is how many ConfigMaps and Secrets a spec may refer to.
	MaxObjects = 256
	// maxFetched covers the whole of the objects referred to, and maxValues the keys that are used.
	maxFetched = 32 << 20
	maxValues  = 4 << 20
	// maxRecipes covers the template's recipe and the Sandbox's, as recipe.Size counts.
	maxRecipes = 4 << 20
	maxScript  = 256 << 10
	// maxEnvValue leaves room for the name within the kernel's limit on one variable.
	maxEnvValue = 127 << 10
	// The lines to redact stay in the manager's memory while the VM exists.
	maxSecretLines  = 16384
	maxSecretBytes  = 512 << 10
	maxDockerConfig = 256 << 10
)
