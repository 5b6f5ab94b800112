-- Release 0.2.0 counted the votes of a judge on a login as everyday runs. Only they have the trigger 'eval'.
DELETE FROM exposures WHERE stratum IN (SELECT id FROM strata WHERE key ->> 1 = 'eval');
DELETE FROM exposure_sums WHERE stratum IN (SELECT id FROM strata WHERE key ->> 1 = 'eval');
