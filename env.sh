t3 () 
{ 
    for k in basic gangs shapes;
    do
        for d in $R $W $R $W;
        do
            s $d t $k;
        done;
        echo;
    done
}
