# shellcheck shell=bash
# Completion for softhca(1). The command itself knows the choices.
_softhca() {
	local line=${COMP_LINE:0:COMP_POINT} words choices
	read -ra words <<<"$line"
	[[ $line != *[[:space:]] ]] || words+=("")
	local last=${words[-1]}

	choices=$("$1" complete -- "${words[@]:1}" 2>/dev/null)
	[[ $? != 3 ]] || choices=$(compgen -c -- "$last")
	mapfile -t COMPREPLY < <(printf %s "$choices")

	# bash replaces only $2, which is the part of the word after any = or :.
	COMPREPLY=("${COMPREPLY[@]#"${last%"$2"}"}")
	[[ ${#COMPREPLY[@]} != 1 || ${COMPREPLY[0]} != *= ]] || compopt -o nospace
}
complete -o default -F _softhca softhca
