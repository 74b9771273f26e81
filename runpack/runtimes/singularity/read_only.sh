#!/bin/bash
# Makes read-only what a site's set-up has asked the runtime to mount, since a reproduction must change no host file.
protect_site_binds() {
    local name bind binds source target protected
    for name in {APPTAINER,SINGULARITY}_BIND{,PATH}; do
        [[ -n ${!name:-} ]] || continue
        IFS=, read -r -a binds <<<"${!name}"
        protected=''
        for bind in "${binds[@]}"; do
            IFS=: read -r source target _ <<<"$bind"
            if [[ -d $source && $source != /dev* ]]; then bind=$source:${target:-$source}:ro; fi
            protected+=${protected:+,}$bind
        done
        export "$name=$protected"
    done
}
