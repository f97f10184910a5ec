# shellcheck shell=sh
# Arguments: URL REF BRANCH DEPTH FOLDER. All but the URL may be empty.
# Prints the commit, and nothing else, on standard output.
url=$1 ref=$2 branch=$3 depth=$4 folder=$5
exec 3>&1 1>&2
export GIT_TERMINAL_PROMPT=0

if command -v git-lfs >/dev/null; then
	printf '[filter "lfs"]\n\tprocess = git-lfs filter-process\n\tclean = git-lfs clean -- %%f\n\tsmudge = git-lfs smudge -- %%f\n\trequired = true\n' >>"$HOME/.gitconfig"
fi
# What running and installing leave behind is no part of a commit or a diff.
mkdir -p "$HOME/.config/git"
printf '__pycache__/\n/node_modules/\n' >>"$HOME/.config/git/ignore"

if [ -n "$folder" ]; then
	mkdir -p "./$folder"
	cd "./$folder"
	if [ -n "$(ls -A)" ]; then
		echo "the folder $folder is not empty: name another in repo.path, or remove it"
		exit 1
	fi
	# Half of a checkout would keep the next from using the folder.
	trap '[ $? = 0 ] || rm -rf ./* ./.[!.]* ./..?*' EXIT
elif [ -n "$(ls -A)" ]; then
	echo "the workspace is not empty: name a folder for the repository in repo.path"
	exit 1
fi

if [ -z "$ref" ]; then
	git clone --quiet ${depth:+"--depth=$depth"} -- "$url" .
else
	git clone --quiet --no-checkout ${depth:+"--depth=$depth" --no-single-branch} -- "$url" .
	if git show-ref --quiet --verify "refs/remotes/origin/${ref#refs/heads/}"; then
		git checkout --quiet -B "${ref#refs/heads/}" "refs/remotes/origin/${ref#refs/heads/}" --
	elif commit=$(git rev-parse --quiet --verify "$ref^{commit}"); then
		git checkout --quiet --detach "$commit" --
	else
		git fetch --quiet ${depth:+"--depth=$depth"} -- origin "$ref"
		git checkout --quiet --detach FETCH_HEAD --
	fi
fi

if [ -n "$branch" ]; then
	git checkout --quiet -B "$branch"
fi

# One at a time, so that a submodule outside the grant does not hold back the rest.
if [ -f .gitmodules ]; then
	git config --file .gitmodules --name-only --get-regexp '^submodule\..*\.path$' | while IFS= read -r key; do
		git --literal-pathspecs submodule --quiet update --init --recursive -- "$(git config --file .gitmodules --get "$key")" </dev/null || true
	done
fi

git rev-parse --quiet --verify HEAD >&3 || true
